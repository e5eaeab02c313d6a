import threading

import numpy as np
import pytest
import tensorflow as tf

from tests.support import write_pictures
from tfadv import Augmentation, Seeds, UserError
from tfadv.data import store as store_module
from tfadv.data.catalog import open_catalog
from tfadv.data.pixels import PixelSpec
from tfadv.data.store import ImageStore
from tfadv.data.stream import BatchStream

SPEC = PixelSpec(8, 8, 3)


def views(augmentation, image, count=64, step=0):
    return augmentation(
        np.repeat(image[None], count, 0), Seeds.of(0, range(count)).fold(step)
    ).numpy()


def test_whole_views_are_exactly_the_eight_turns_and_flips():
    image = np.random.default_rng(0).random((6, 6, 5), np.float32)
    expected = {
        np.rot90(side, turns).tobytes() for side in (image, image[::-1]) for turns in range(4)
    }
    assert {view.tobytes() for view in views(Augmentation(1.0, 0.0), image)} == expected


def test_the_uncropped_share_of_views_is_exactly_the_image_turned():
    image = np.random.default_rng(0).random((8, 8, 2), np.float32)
    whole = {view.tobytes() for view in views(Augmentation(1.0, 0.0), image)}
    for share, least, most in ((0.0, 0, 0), (0.5, 20, 44), (1.0, 64, 64)):
        drawn = views(Augmentation(0.5, 0.0, uncropped=share), image)
        assert least <= sum(view.tobytes() in whole for view in drawn) <= most


def test_views_differ_by_image_and_step_and_keep_the_shape():
    image = np.random.default_rng(0).random((6, 10, 3), np.float32)
    drawn = np.concatenate([views(Augmentation(rgb=True), image, step=step) for step in (0, 1)])
    assert drawn.shape == (128, 6, 10, 3) and len({view.tobytes() for view in drawn}) == 128


def test_band_ratios_change_only_in_rgb_and_radar_gets_speckle():
    flat = np.ones((8, 8, 1), np.float32) * np.float32([0.2, 0.4, 0.6])

    def ratios(**options):
        drawn = views(Augmentation(**options), flat)
        return drawn[..., 0] / drawn[..., 2]

    assert ratios().std() < 1e-6 < 0.005 < ratios(rgb=True).std()
    assert ratios(speckle="linear").std((1, 2)).min() > 0.02


def test_views_never_blend_nodata_into_data():
    image = np.full((8, 8, 2), 0.5, np.float32)
    image[:3] = 0
    drawn = views(Augmentation(light=0.0, keep_nodata=True), image)
    assert set(np.unique(drawn.round(5))) == {0, 0.5}


def test_workers_share_each_batch_and_any_step_can_come_first(pictures):
    store = ImageStore(open_catalog(str(pictures))["train"], SPEC)
    stream = BatchStream(store, [np.arange(40)], 8, 0, np.arange(40, dtype="f4")[:, None])

    def numbers(first_step, parts, *context):
        dataset = stream.dataset(first_step, tf.distribute.InputContext(*context))
        return np.array([targets[:, 0] for _, targets in dataset.take(parts)])

    alone = numbers(0, 10)
    assert sorted(alone[:5].ravel()) == sorted(alone[5:].ravel()) == list(range(40))
    assert (alone[:5] != alone[5:]).any()
    np.testing.assert_array_equal(
        [numbers(7, 2, 2, worker, 4) for worker in (0, 1)], alone[7].reshape(2, 2, 2)
    )


def test_a_large_set_is_streamed_and_a_broken_file_is_still_found_early(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "CACHE_BYTES", 1000)
    monkeypatch.setattr(store_module, "CHECKED_FIRST", 5)
    (write_pictures(tmp_path) / "train/2/z.png").write_text("not a picture")
    store = ImageStore(open_catalog(str(tmp_path))["train"], SPEC)
    store.check_all(threading.Event()).join()
    assert not store._cache
    with pytest.raises(UserError, match="z.png"):
        store.raise_failure()
