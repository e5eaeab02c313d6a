"""Pins adversarial BYOL and the supervised objectives to their formulas."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

import tfadv
from tests.support import images_for, linear_model
from tfadv import AdversarialBYOL, FineTuner, Seeds, ThreatModel
from tfadv.training.monitors import feature_health
from tfadv.training.objectives import build_objective
from tfadv.training.optimizers import build_optimizer

IMAGES = tf.constant(np.random.default_rng(0).random((6, 8, 8, 3), np.float32))
THREAT = ThreatModel("linf", 0.03)


def byol(**options):
    keras.utils.set_random_seed(0)
    return AdversarialBYOL(tfadv.build_encoder("tiny", (8, 8, 3)), THREAT, **options)


def plain_keras(network, x, training):
    for part in (network.encoder, *network.heads):
        x = part(x, training=training)
    return x.numpy()


def cosine_loss(a, b):
    return 2 - 2 * (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def test_the_step_minimises_the_symmetric_loss_of_attacked_views_against_clean_targets():
    model, twin, seen = byol(), byol(), {}

    def spy(threat, steps, views, targets, seeds):
        seen.update(
            views=views,
            attacked=AdversarialBYOL.perturb(model, threat, steps, views, targets, seeds),
        )
        return seen["attacked"]

    model.perturb = spy
    loss = model.train_step(IMAGES)["loss"]
    online = np.split(plain_keras(twin.online, seen["attacked"], True), 2)
    target = np.split(plain_keras(twin.target, seen["views"], True), 2)
    expected = cosine_loss(online[0], target[1]) + cosine_loss(online[1], target[0])
    assert float(loss) == pytest.approx(expected.mean(), rel=1e-4)
    assert np.abs(seen["attacked"] - seen["views"]).max() == pytest.approx(0.03, rel=1e-4)
    # Each network's moving statistics come from its own one pass, and none from the attack.
    for mine, theirs in ((model.online, twin.online), (model.target, twin.target)):
        for a, b in zip(mine.non_trainable_weights, theirs.non_trainable_weights, strict=True):
            np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-5)


@pytest.mark.parametrize("stage_weight", [0.0, 1.0])
def test_the_attack_raises_the_loss_stays_in_the_ball_and_changes_no_variable(stage_weight):
    model, seeds = byol(stage_weight=stage_weight), Seeds.of(0, range(6))
    targets, online = model.target.frozen()(IMAGES[:, ::-1]), model.online.frozen()
    assert len(targets) == (4 if stage_weight else 1)
    before = model.get_weights()
    attacked = model.perturb(THREAT, 5, IMAGES, targets, seeds)
    for start in (IMAGES, THREAT.sample(IMAGES, seeds)):
        assert np.all(
            model.distance(online(attacked), targets) > model.distance(online(start), targets)
        )
    assert np.abs(attacked - IMAGES).max() <= 0.03 + 1e-7
    assert all(map(np.array_equal, before, model.get_weights()))


def test_no_gradient_reaches_the_target():
    model = byol()
    with tf.GradientTape() as tape:
        loss = model.distance(model.online.embed(IMAGES), model.target.embed(IMAGES))
    online, target = tape.gradient(
        loss, [model.online.trainable_weights, model.target.trainable_weights]
    )
    assert all(g is not None for g in online) and target and all(g is None for g in target)


def test_the_target_moves_by_the_exact_moving_average():
    model = byol(target_decay=0.75)
    old = [weight.numpy() for weight in model.target.trainable_weights]
    model.train_step(IMAGES)
    sources = model.online.encoder.trainable_weights + model.online.heads[0].trainable_weights
    for before, target, source in zip(old, model.target.trainable_weights, sources, strict=True):
        assert not np.array_equal(before, source.numpy())
        np.testing.assert_array_equal(target.numpy(), 0.75 * before + 0.25 * source.numpy())


def test_fit_works_on_a_dataset_with_an_uneven_last_batch():
    dataset = tf.data.Dataset.from_tensor_slices(IMAGES).repeat(3).batch(8)
    history = byol().fit(dataset, epochs=6, verbose=0, shuffle=False).history
    assert history["loss"][-1] < history["loss"][0] and min(history["spread"]) > 0.1


def test_pixels_up_to_255_are_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[0, 1\]"):
        byol().train_step(255 * IMAGES)


def test_collapsed_features_are_told_from_healthy_ones():
    healthy = np.random.default_rng(0).normal(size=(200, 16))
    assert feature_health(healthy)["feature_rank"] > 15
    assert feature_health(healthy[:, :1].repeat(16, 1))["feature_rank"] < 1.01
    assert feature_health(1 + 1e-4 * healthy)["feature_spread"] < 1e-3


@pytest.mark.parametrize("name", ["standard", "fgsm", "mixed", "pgd", "trades"])
def test_objectives_match_their_closed_forms_on_a_linear_model(name):
    model, kernel = linear_model(classes=2)
    x, y = images_for(model, 8)
    clean = model(x).numpy()
    push = THREAT.epsilon * np.sign(kernel[:, 1] - kernel[:, 0]) @ kernel
    worst = clean + np.where(y[:, None] == 0, push, -push)

    def cross_entropy(logits):
        return -special.log_softmax(logits, 1)[np.arange(8), y].mean()

    loss = float(FineTuner(model, name, THREAT, attack_steps=10).train_step((x, y))["loss"])
    if name == "trades":  # its attack may climb either way from the image
        p = special.softmax(clean, 1)
        both = [stats.entropy(p, special.softmax(clean + s * push, 1), axis=1) for s in (1, -1)]
        assert (
            np.min(both, 0).mean() - 1e-4
            <= (loss - cross_entropy(clean)) / 6
            <= np.max(both, 0).mean() + 1e-4
        )
    else:
        share = {"standard": 1, "mixed": 0.5}.get(name, 0)
        assert loss == pytest.approx(
            share * cross_entropy(clean) + (1 - share) * cross_entropy(worst), 1e-4
        )


def test_overshoot_lengthens_only_the_changes_that_an_image_withstands():
    model, kernel = linear_model(classes=2)
    x, y = images_for(model, 8)
    towards_one = np.sign(kernel[:, 1] - kernel[:, 0])
    gaps = np.abs(np.diff(model(x).numpy()))[:, 0]
    threat = ThreatModel("linf", float(np.median(gaps) / np.abs(np.diff(kernel)).sum()))
    tuner = FineTuner(model, build_objective("pgd", overshoot=0.5), threat, attack_steps=10)
    found = tuner.perturb(threat, 10, x, tf.one_hot(y, 2), Seeds.of(0, range(8)))
    lengths = threat.epsilon * np.where(gaps > np.median(gaps), 1.5, 1) * (1 - 2 * y)
    expected = np.clip(x + np.outer(lengths, towards_one).reshape(x.shape), 0, 1)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_weight_that_the_model_never_uses_does_not_stop_training():
    class Spare(keras.layers.Flatten):
        def build(self, _):
            self.unused = self.add_weight(shape=(3,), initializer="ones", name="bias")

    model = keras.Sequential([keras.Input((8, 8, 3)), Spare(), keras.layers.Dense(2)])
    FineTuner(model, "standard").train_step((IMAGES, np.arange(6) % 2))
    np.testing.assert_array_equal(model.layers[0].unused.numpy(), 1)


def test_trades_is_finite_at_huge_logits():
    logits = tf.constant([[1e4, -1e4], [-1e4, 1e4]])
    loss, _ = build_objective("trades").loss(lambda x: x, logits, -logits, tf.eye(2))
    np.testing.assert_allclose(loss, 6 * 2e4)


def test_muon_steps_along_the_orthogonal_factor_of_the_gradient():
    gradient = np.random.default_rng(0).normal(size=(3, 3, 4, 8)).astype("f4")
    kernel = keras.Variable(np.zeros_like(gradient), name="kernel")
    build_optimizer("muon", 1.0, 0.0).apply([tf.constant(gradient)], [kernel])
    u, _, v = np.linalg.svd(gradient.reshape(36, 8), full_matrices=False)
    strengths = u.T @ -kernel.numpy().reshape(36, 8) @ v.T / (0.2 * 6)
    np.testing.assert_allclose(strengths, np.diag(np.diag(strengths)), atol=1e-4)
    np.testing.assert_allclose(np.diag(strengths), 1, atol=0.33)
