import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from tfadv import Seeds, ThreatModel

norms, seeds = st.sampled_from(["linf", "l2"]), st.integers(0, 2**31 - 1)


def lengths(delta, norm):
    return np.linalg.norm(delta.reshape(len(delta), -1), np.inf if norm == "linf" else 2, axis=1)


@given(norms, st.floats(0, 0.9), seeds)
def test_projection_is_valid_and_leaves_valid_images_alone(norm, epsilon, seed):
    x, far = np.random.default_rng(seed).random((2, 3, 4, 5, 2), np.float32)
    threat = ThreatModel(norm, epsilon)
    projected = threat.project(3 * far - 1, x).numpy()
    assert projected.min() >= 0 and projected.max() <= 1
    assert (lengths(projected - x, norm) <= epsilon + 1e-6).all()
    np.testing.assert_allclose(threat.project(projected, x), projected, atol=1e-6)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_random_start_fills_the_ball_and_differs_by_image(norm):
    x = np.full((50, 6, 6, 3), 0.5, np.float32)
    delta = ThreatModel(norm, 0.1).sample(x, Seeds.of(0, range(50))).numpy() - x
    assert (lengths(delta, norm) <= 0.1 + 1e-6).all() and lengths(delta, norm).min() > 0.09
    assert len(np.unique(delta[:, 0, 0, 0])) == 50 and abs(delta.mean()) < 0.003


def test_an_example_draws_the_same_numbers_in_any_batch():
    whole = Seeds.of(7, range(6)).fold(3).uniform([4])
    np.testing.assert_array_equal(Seeds.of(7, [4, 5]).fold(3).uniform([4]), whole[4:])
    assert not np.allclose(Seeds.of(7, range(6)).fold(4).uniform([4]), whole)


def test_nodata_stays_nodata():
    x = np.random.default_rng(0).uniform(0.2, 0.8, (2, 4, 4, 2)).astype("f4")
    x[:, :2] = 0
    moved = ThreatModel("linf", 0.1, keep_nodata=True).project(x + 1, x).numpy()
    np.testing.assert_allclose(moved, np.where(x == 0, 0, x + 0.1), atol=1e-7)


def test_tiny_gradients_keep_their_direction():
    gradient = np.float32([3e-30, 4e-30]).reshape(1, 1, 1, 2)
    np.testing.assert_allclose(np.ravel(ThreatModel("l2").direction(gradient)), [0.6, 0.8], 1e-6)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_direction_passes_over_values_that_are_not_finite(norm):
    gradient = np.float32([np.nan, -2, np.inf]).reshape(1, 1, 1, 3)
    np.testing.assert_allclose(np.ravel(ThreatModel(norm).direction(gradient)), [0, -1, 0], 1e-6)


@given(seeds)
def test_shortest_step_matches_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    x, w = rng.random(30).astype("f4"), rng.normal(size=30).astype("f4")
    rows = np.block([[np.eye(30), -np.ones((30, 1))], [-np.eye(30), -np.ones((30, 1))]])
    bounds = [*zip(-x, 1 - x, strict=True), (0, None)]
    best = optimize.linprog(np.eye(31)[-1], rows, np.zeros(60), [[*w, 0]], [2.0], bounds).fun
    x, w = x.reshape(1, 5, 6, 1), w.reshape(1, 5, 6, 1)
    step = ThreatModel("linf").shortest_step(x, w, np.float32([2]), x).numpy()
    assert np.abs(step).max() == pytest.approx(best, rel=1e-3)
    assert (w * step).sum() == pytest.approx(2, rel=1e-3)
