"""A symmetric encoder ignores quarter turns, when new and after any training."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfadv
from tfadv.models.encoders import at_size
from tfadv.training.optimizers import build_optimizer


def images(*shape):
    return np.random.default_rng(0).random((8, *shape), np.float32)


def change_under(move, model, x):
    """With the statistics of all four turns, which the moving ones only approach."""
    turns = np.concatenate([np.rot90(x, k, (1, 2)) for k in range(4)])
    before, after = (np.asarray(model(v, training=True)) for v in (turns, move(turns)))
    return np.abs(after - before).max() / before.std()


def turn(x):
    return np.rot90(x, 1, (1, 2))


@pytest.mark.parametrize("shape", [(32, 32, 3), (16, 16, 4), (96, 96, 1)])
def test_a_new_encoder_ignores_turns_but_not_mirrors(shape):
    encoder, x = tfadv.build_encoder("sym_small", shape), images(*shape)
    assert change_under(turn, encoder, x) < 1e-3
    assert change_under(lambda v: v[:, ::-1], encoder, x) > 0.05
    assert change_under(turn, tfadv.build_encoder("tiny", shape), x) > 0.05


@pytest.mark.parametrize("method", ["finetune", "pretrain"])
def test_training_keeps_the_symmetry_of_a_saved_and_resized_encoder(method, tmp_path):
    tfadv.build_encoder("sym_small", (32, 32, 3)).save(tmp_path / "encoder.keras")
    encoder = at_size(keras.saving.load_model(tmp_path / "encoder.keras"), (16, 16, 3))
    x, before = images(16, 16, 3), encoder.get_weights()
    if method == "pretrain":
        trainer = tfadv.AdversarialBYOL(encoder, attack_steps=1)
    else:
        trainer = tfadv.FineTuner(tfadv.build_classifier(encoder, 2), "standard")
        trainer.compile(build_optimizer("muon", 0.1))
    step = tf.function(trainer.train_step, autograph=False)
    for _ in range(3):
        step((x, np.arange(8) % 2))
    assert np.abs(encoder.get_weights()[0] - before[0]).max() > 1e-3
    assert change_under(turn, encoder, x) < 5e-3
