"""The number of devices, XLA and the precision change nothing that matters."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfadv
from tests.support import images_for, mlp
from tfadv import AdversarialBYOL, Augmentation, FineTuner, Precision, ThreatModel
from tfadv.attacks.suites import build_suite
from tfadv.attacks.victim import Victim
from tfadv.distribute import Devices, mirrored
from tfadv.models.resnet import ResNet
from tfadv.training.loop import compile_step
from tfadv.training.optimizers import build_optimizer

KINDS = ["byol", "standard", "fgsm", "mixed", "pgd", "trades"]
BATCH = (
    tf.constant(np.random.default_rng(0).random((8, 8, 8, 3), np.float32)),
    tf.one_hot(np.arange(8) % 3, 3),
)


def devices_of(count, kind="CPU"):
    names = [f"CPU:{i}" for i in range(count)]
    return mirrored(names, kind) if count > 1 else Devices(tf.distribute.get_strategy(), kind)


def build(kind, devices, optimizer="sgd", **options):
    keras.utils.set_random_seed(0)
    with devices.strategy.scope():
        encoder = ResNet((1,), width=8, grid=4).build("micro", (8, 8, 3), [0.5] * 3, [0.3] * 3)
        if kind == "byol":
            trainer = AdversarialBYOL(encoder, **options)
            weights = trainer.online.trainable_weights
        else:
            classifier = tfadv.build_classifier(encoder, 3)
            trainer = FineTuner(classifier, kind, augmentation=Augmentation(), **options)
            weights = classifier.trainable_weights
        trainer.compile(build_optimizer(optimizer, 0.01))
        trainer.optimizer.build(weights)
    return trainer


def spread(devices):
    def part(context):
        return tuple(tf.split(t, devices.replicas)[context.replica_id_in_sync_group] for t in BATCH)

    return devices.strategy.experimental_distribute_values_from_function(part)


def changes(kind, devices, steps=3, **options):
    trainer = build(kind, devices, **options)
    before, step = trainer.get_weights(), compile_step(trainer, devices)
    losses = [float(step(spread(devices))["loss"]) for _ in range(steps)]
    moved = [np.ravel(new - old) for old, new in zip(before, trainer.get_weights(), strict=True)]
    return losses, np.concatenate(moved)


@pytest.mark.parametrize("kind", KINDS)
def test_one_two_and_four_devices_learn_the_same_weights(kind):
    options = {"optimizer": "muon"} if kind == "standard" else {}
    losses, moved = changes(kind, devices_of(1), **options)
    assert np.abs(moved).max() > 0.01
    for count in (2, 4):
        other_losses, other = changes(kind, devices_of(count), **options)
        np.testing.assert_allclose(other_losses, losses, rtol=1e-4)
        np.testing.assert_allclose(other, moved, atol=1e-4)


@pytest.mark.parametrize("count", [1, 2])
def test_recomputing_activations_learns_the_same_weights(count):
    expected = changes("byol", devices_of(1))[1]
    np.testing.assert_allclose(
        changes("byol", devices_of(count), recompute=True)[1], expected, atol=1e-4
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_whole_step_compiles_under_xla_with_static_shapes(kind):
    devices = devices_of(1, "GPU")
    step = compile_step(build(kind, devices, "adam" if kind == "byol" else "muon"), devices)
    assert np.isfinite(step(BATCH)["loss"])
    hlo = step.experimental_get_compiler_ir(BATCH)("hlo")
    # No dimension is only bounded, and nothing calls the host or needs what a TPU lacks.
    for unwanted in ("[<=", "custom-call", "f64["):
        assert unwanted not in hlo


def test_the_attack_is_compiled_alone_under_a_strategy_and_never_communicates():
    devices = devices_of(2, "GPU")
    step = compile_step(build("pgd", devices), devices)
    assert np.isfinite(step(spread(devices))["loss"])
    graph = step.get_concrete_function(spread(devices)).graph.as_graph_def()
    compiled = [f for f in graph.library.function if f.attr["_XlaMustCompile"].b]
    assert compiled and len({node.device for f in compiled for node in f.node_def} - {""}) <= 2
    assert not any(
        "Collective" in node.op or "Nccl" in node.op for f in compiled for node in f.node_def
    )


@pytest.mark.parametrize(("dtype", "count"), [("bfloat16", 1), ("float16", 1), ("float16", 2)])
def test_mixed_precision_learns_nearly_the_same(dtype, count):
    expected = changes("pgd", devices_of(1), steps=8)[1]
    moved = changes("pgd", devices_of(count), steps=8, precision=Precision(dtype, dtype))[1]
    assert np.corrcoef(moved, expected)[0, 1] > 0.98 and not np.array_equal(moved, expected)


@pytest.mark.parametrize("name", ["pgd", "square", "deepfool"])
def test_attacks_give_every_image_the_same_result_on_any_devices(name):
    threat, results = ThreatModel("linf", 0.008), []
    for devices in (devices_of(1), devices_of(4), devices_of(1, "GPU")):
        with devices.strategy.scope():
            model = mlp()
        x, y = images_for(model, 13)
        attack = (
            build_suite(name, threat, "square.queries=50" * (name == "square")).trials[name].attack
        )
        results.append(
            attack.perturb(Victim(model, devices), x, y, threat, tfadv.Seeds.of(0, range(13)))
        )
    np.testing.assert_allclose(results[1], results[0], atol=1e-5)
    # XLA draws other random numbers, so only the outcome can agree.
    fell = [np.argmax(model(found), 1) != y for found in results]
    assert fell[0].any() and (fell[2] == fell[0]).all()
