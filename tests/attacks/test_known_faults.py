"""Faults that users of other attack libraries have reported."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfadv
from tests.support import images_for, mlp
from tfadv import Seeds, ThreatModel, UserError
from tfadv.attacks.suites import ATTACKS, build_suite
from tfadv.attacks.victim import Victim

SHORT = {
    "cw": "cw.steps=40,cw.searches=3,cw.first_constant=1",
    "square": "square.queries=60",
    "hopskipjump": "hopskipjump.steps=2",
    "apgd_ce": "apgd_ce.steps=10",
    "apgd_t": "apgd_t.steps=10",
    "fab": "fab.steps=5",
}


def raw_attack(name, logits, x, y, threat):
    attack = build_suite(name, threat, SHORT.get(name, "")).trials[name].attack
    return attack.perturb(Victim(logits), x, y, threat, Seeds.of(0, range(len(x))))


@pytest.mark.parametrize(
    ("name", "norm"), [(name, norm) for name, attack in ATTACKS.items() for norm in attack.norms]
)
def test_every_image_stays_valid_and_keeps_its_nodata(name, norm):
    model = mlp((5, 7, 2), classes=3)
    x, y = images_for(model, 9, low=0, high=1)
    x[:, :2] = 0
    threat = ThreatModel(norm, 0.05, keep_nodata=True)
    found = raw_attack(name, model, x, np.argmax(model(x), 1).astype("i4"), threat)
    assert found.min() >= 0 and found.max() <= 1 and not found[:, :2].any()
    assert (found != x).any()
    if not ATTACKS[name].minimum_norm:
        assert (threat.distance(found, x).numpy() <= 0.05 + 1e-6).all()


def test_pgd_starts_at_random():
    x, y = np.full((4, 6, 6, 3), 0.5, np.float32), np.zeros(4, "i4")

    def flat(images):
        return tf.zeros_like(images[:, 0, 0]) + [1.0, 0, 0]

    assert np.std(raw_attack("pgd", flat, x, y, ThreatModel("linf", 0.1)) - x) > 0.05


@pytest.mark.parametrize("name", ["cw", "deepfool"])
def test_softmax_and_negative_logits_change_nothing(name):
    x, y = images_for(mlp(), 20)
    threat = ThreatModel("l2", 3.0)

    def distances(**options):
        found = tfadv.attack(mlp(**options), x, y, threat, name, SHORT.get(name, ""))
        return threat.distance(found, x).numpy()

    plain = distances()
    assert (plain > 0).all()
    np.testing.assert_allclose(distances(activation="softmax"), plain, rtol=1e-5)
    np.testing.assert_allclose(distances(shift=-100), plain, rtol=0.02)


@pytest.mark.parametrize("attacks", ["pgd", "fast"])
def test_huge_logits_under_a_softmax_give_no_false_robustness(attacks):
    x, y = images_for(mlp(), 100)

    def accuracy(model):
        found = tfadv.attack(model, x, y, ThreatModel("linf", 0.008), attacks)
        return np.mean(np.argmax(mlp()(found), 1) == y)

    plain = accuracy(mlp())
    assert 0.2 < plain < 0.8
    scaled = accuracy(mlp(scale=1000))
    assert accuracy(mlp(scale=1000, activation="softmax")) == scaled
    # Cross-entropy weighs rival classes by the scale, which may decide one borderline image.
    assert scaled == pytest.approx(plain, abs=0.011 * (attacks == "pgd"))


def test_attacks_change_no_variable():
    model = tfadv.build_classifier(tfadv.build_encoder("tiny", (8, 8, 3)), 3)
    before = model.get_weights()
    x, y = images_for(model, 4)
    assert (tfadv.attack(model, x, y, ThreatModel("linf", 0.5), "fgsm,pgd,deepfool") != x).any()
    for old, new in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


@pytest.mark.parametrize("bands", [1, 3, 13])
def test_hopskipjump_finishes_on_any_shape_and_on_hopeless_inputs(bands):
    model, threat = mlp((12, 20, bands)), ThreatModel("l2", 1.0)
    x, y = images_for(model, 3)
    y[0] = (y[0] + 1) % 4
    found = raw_attack("hopskipjump", model, x, y, threat)
    assert np.isfinite(found).all() and (np.argmax(model(found), 1) != y).all()
    constant = mlp((12, 20, bands), scale=0.0)
    np.testing.assert_array_equal(raw_attack("hopskipjump", constant, x, 0 * y, threat), x)


def test_a_model_with_one_sigmoid_is_attacked_like_its_two_logit_twin():
    two = mlp(classes=2)
    one = keras.Sequential(
        [keras.Input((6, 6, 3)), *two.layers[:-1], keras.layers.Dense(1, "sigmoid")]
    )
    kernel, _ = two.layers[-1].get_weights()
    one.layers[-1].set_weights([kernel[:, 1:] - kernel[:, :1], np.zeros(1)])
    x, y = images_for(two)
    found = [tfadv.attack(model, x, y, ThreatModel("linf", 0.01), "fgsm") for model in (one, two)]
    assert (found[0] != x).any()
    np.testing.assert_array_equal(*found)


def test_only_the_standard_ensemble_is_called_autoattack():
    standard = build_suite("autoattack", ThreatModel())
    budgets = {name: trial.attack.options() for name, trial in standard.trials.items()}
    assert standard.name == "autoattack" and list(budgets) == ["apgd_ce", "apgd_t", "fab", "square"]
    assert [budgets[name]["steps"] for name in ("apgd_ce", "apgd_t", "fab")] == [100] * 3
    assert budgets["apgd_t"]["targets"] == budgets["fab"]["targets"] == 9
    assert budgets["square"]["queries"] == 5000
    assert "autoattack" not in build_suite("autoattack", ThreatModel(), "square.queries=9").name


def test_the_paper_preset_judges_each_attack_in_its_own_norm():
    trials = build_suite("paper", ThreatModel(), budget_given=False).trials
    assert {name: (t.threat.norm, t.threat.epsilon) for name, t in trials.items()} == {
        **dict.fromkeys(["fgsm", "pgd", "square"], ("linf", 0.3)),
        **dict.fromkeys(["cw", "deepfool", "hopskipjump"], ("l2", 0.3)),
    }


@pytest.mark.parametrize(
    ("attacks", "options", "cause"),
    [("pdg", "", "Did you mean pgd"), ("cw", "", "--norm=l2"), ("pgd", "pgd.steps=0", "above 0")],
)
def test_mistakes_are_named(attacks, options, cause):
    with pytest.raises(UserError, match=cause):
        build_suite(attacks, ThreatModel(), options)
