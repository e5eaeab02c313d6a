"""Attacks against answers that are known exactly."""

import numpy as np
import pytest
from scipy import optimize

import tfadv
from tests.support import images_for, linear_model, mlp
from tfadv import Seeds, ThreatModel, losses
from tfadv.attacks.apgd import checkpoints
from tfadv.attacks.suites import build_suite
from tfadv.attacks.victim import Victim

DUAL = {"linf": 1, "l2": 2}
BUDGET = {"linf": 0.02, "l2": 0.12}


def perturb(name, model, x, y, threat, options=""):
    attack = build_suite(name, threat, options).trials[name].attack
    return attack.perturb(Victim(model), x, y, threat, Seeds.of(0, range(len(x))))


def exact_distances(model, kernel, x, y, norm):
    """To the nearest boundary of a linear model: the logit gap over the dual norm."""
    logits = model(x).numpy()
    gaps = logits[np.arange(len(y)), y, None] - logits
    slopes = np.linalg.norm(kernel.T[y][:, :, None] - kernel, DUAL[norm], axis=1)
    return np.where(slopes > 0, gaps / np.maximum(slopes, 1e-12), np.inf).min(1)


@pytest.mark.parametrize("norm", DUAL)
@pytest.mark.parametrize("steps", [1, 30])
def test_fgsm_and_pgd_reach_the_closed_form_optimum(norm, steps):
    model, kernel = linear_model(classes=2)
    (x, y), threat = images_for(model), ThreatModel(norm, BUDGET[norm])
    seeds = Seeds.of(0, range(len(x))) if steps > 1 else None
    found = tfadv.maximize(lambda v: losses.log_odds(model(v), y), x, threat, steps, seeds)
    gain = losses.margin(model(found), y) - losses.margin(model(x), y)
    best = threat.epsilon * np.linalg.norm(kernel[:, 0] - kernel[:, 1], DUAL[norm])
    # In L2 a random start turns towards the gradient geometrically, and never quite arrives.
    np.testing.assert_allclose(gain, best, rtol=0.06 if seeds and norm == "l2" else 1e-4)


@pytest.mark.parametrize("norm", DUAL)
@pytest.mark.parametrize(
    ("attacks", "classes"), [("fgsm", 2), ("pgd", 2), ("apgd_ce", 2), ("apgd_t", 5), ("fast", 5)]
)
def test_exactly_the_images_near_a_linear_boundary_fall(norm, attacks, classes):
    model, kernel = linear_model(classes=classes)
    x, y = images_for(model)
    found = tfadv.attack(model, x, y, ThreatModel(norm, BUDGET[norm]), attacks)
    near = exact_distances(model, kernel, x, y, norm) < BUDGET[norm]
    assert 10 <= near.sum() <= 50
    np.testing.assert_array_equal(np.argmax(model(found), 1) != y, near)


@pytest.mark.parametrize(
    ("name", "norm", "options", "slack"),
    [
        ("deepfool", "linf", "", 1.01),
        ("deepfool", "l2", "", 1.01),
        ("fab", "linf", "fab.steps=10", 1.01),
        ("fab", "l2", "fab.steps=10", 1.01),
        ("cw", "l2", "cw.steps=200,cw.searches=6,cw.first_constant=0.1", 1.03),
        ("hopskipjump", "l2", "hopskipjump.steps=15", 1.1),
        ("hopskipjump", "linf", "hopskipjump.steps=15", 1.2),
    ],
)
def test_minimum_norm_attacks_find_the_distance_to_a_linear_boundary(name, norm, options, slack):
    model, kernel = linear_model(classes=2 if name == "hopskipjump" else 5)
    (x, y), threat = images_for(model, 12, low=0.35, high=0.65), ThreatModel(norm, 0.1)
    found = perturb(name, model, x, y, threat, options)
    ratios = threat.distance(found, x).numpy() / exact_distances(model, kernel, x, y, norm)
    assert (np.argmax(model(found), 1) != y).all()
    assert ratios.min() >= 0.999 and np.median(ratios) <= slack


# In L2 the reference implementation reaches 0.36 to 0.38 of the optimum on this model.
@pytest.mark.parametrize(("norm", "share"), [("linf", 0.95), ("l2", 0.45)])
def test_square_comes_near_the_linear_optimum_with_no_gradients(norm, share):
    model, kernel = linear_model((6, 6, 3), classes=2)
    (x, y), threat = images_for(model, 20), ThreatModel(norm, 1e-4)
    found = perturb("square", model, x, y, threat, "square.queries=1500")
    gain = losses.margin(model(found), y) - losses.margin(model(x), y)
    best = threat.epsilon * np.linalg.norm(kernel[:, 0] - kernel[:, 1], DUAL[norm])
    assert share * best < np.median(gain) <= 1.01 * best


def can_fall(weights, x, y, epsilon):
    """Decides it exactly, by a mixed-integer program over pixels, activations and their signs."""
    w, b, top, _ = weights
    pixels, hidden = w.shape
    centre, reach = x.ravel() @ w + b, epsilon * np.abs(w).sum(0)
    low, high = np.minimum(centre - reach, 0), np.maximum(centre + reach, 0)
    eye, none = np.eye(hidden), np.zeros((hidden, hidden))
    constraints = [
        optimize.LinearConstraint(np.hstack([-w.T, eye, none]), lb=centre),
        optimize.LinearConstraint(np.hstack([-w.T, eye, -np.diag(low)]), ub=centre - low),
        optimize.LinearConstraint(np.hstack([0 * w.T, eye, -np.diag(high)]), ub=0),
    ]
    sizes = [pixels, hidden, hidden]
    bounds = optimize.Bounds(
        np.repeat([-epsilon, 0, 0], sizes), np.repeat([epsilon, np.inf, 1], sizes)
    )
    for rival in set(range(top.shape[1])) - {y}:
        cost = np.r_[np.zeros(pixels), top[:, y] - top[:, rival], np.zeros(hidden)]
        whole = np.repeat([0, 0, 1], sizes)
        if optimize.milp(cost, constraints=constraints, integrality=whole, bounds=bounds).fun < 0:
            return True
    return False


def test_fast_comes_within_a_fifth_of_a_point_of_the_exact_answer():
    model, epsilon = mlp((4, 4, 1), classes=4, hidden=16), 0.025
    x, y = images_for(model, 500)
    truth = np.mean(
        [not can_fall(model.get_weights(), *pair, epsilon) for pair in zip(x, y, strict=True)]
    )
    found = tfadv.attack(model, x, y, ThreatModel("linf", epsilon), "fast")
    assert 0.2 < truth < 0.8
    assert truth <= np.mean(np.argmax(model(found), 1) == y) <= truth + 0.002 + 1e-9


def test_apgd_reviews_its_step_size_where_the_paper_does():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]
