"""Folders and tables as people keep them give the tidy result."""

import os
import pathlib
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_geotiff, write_pictures
from tfadv import UserError
from tfadv.data.catalog import SPLITS, label_numbers, open_catalog
from tfadv.data.examples import Example, stratified_sample
from tfadv.data.splits import cut, share


def contents(dataset, **options):
    catalog = open_catalog(str(dataset), **options)
    return {s: sorted((pathlib.Path(e.path).stem, e.label) for e in catalog[s]) for s in SPLITS}


def touch(root, classes, count):
    for name in classes:
        (root / name).mkdir(parents=True)
        for i in range(count):
            (root / name / f"{name}{i}.png").touch()
    return root


def test_an_untidy_folder_equals_the_tidy_one(pictures, tmp_path):
    root = tmp_path / "my data [v2] 数据" / "wrapper"
    for tidy, untidy in (("train", "Train"), ("val", "valid"), ("unlabeled", "unlabelled")):
        shutil.copytree(pictures / tidy, root / untidy)
    (root / "TEST").symlink_to(pictures / "test")
    (root / "Train/1/loop").symlink_to(root / "Train")
    (root / "Train/1/train0_0.png").rename(root / "Train/1/train0_0.PNG")
    for litter in ("Thumbs.db", ".DS_Store", "._a.png", "a.png.aux.xml", "a.tfw", "__MACOSX/a.png"):
        for folder in (root, root / "Train", root / "Train/2"):
            (folder / litter).parent.mkdir(exist_ok=True)
            (folder / litter).write_text("litter")
    assert contents(root.parent) == contents(pictures)


def test_unsplit_folders_get_a_stratified_split_that_survives_a_move(tmp_path):
    split = contents(touch(tmp_path / "a", "xyz", 40))
    assert {s: set(Counter(label for _, label in split[s]).values()) for s in SPLITS[:3]} == {
        "train": {28},
        "val": {4},
        "test": {8},
    }
    assert len({entry for entries in split.values() for entry in entries}) == 120
    assert contents(shutil.move(tmp_path / "a", tmp_path / "b")) == split
    (tmp_path / "split.csv").write_bytes(open_catalog(str(tmp_path / "b")).as_csv())
    assert contents(tmp_path / "split.csv") == split


def test_a_protocol_takes_its_counts_from_each_class(tmp_path):
    split = contents(touch(tmp_path, "xy", 40), split_counts="8/16/4")
    assert [len(split[s]) for s in SPLITS] == [14, 2, 8, 32]
    assert len({name for entries in split.values() for name, _ in entries}) == 56
    with pytest.raises(UserError, match="needs 700 images a class"):
        open_catalog(str(tmp_path), "200/400/100")


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.none() | st.sampled_from("pqrstuv")), max_size=60)
)
def test_a_cut_keeps_groups_whole_and_every_class_in_training(rows):
    examples = [Example(f"{i}.png", label, group) for i, (label, group) in enumerate(rows)]
    taken, rest = cut(examples, share(0.2, 1000))
    assert sorted(e.path for e in taken + rest) == sorted(e.path for e in examples)
    assert not {e.group for e in taken} & {e.group for e in rest} - {None}
    assert {e.label for e in rest} == {e.label for e in examples}


def test_a_sample_is_stratified_and_seeded():
    examples = [Example(f"{i}.png", "ab"[i % 4 == 0]) for i in range(200)]
    sample = stratified_sample(examples, 40, 1)
    assert Counter(e.label for e in sample) == {"a": 30, "b": 10}
    assert sample == stratified_sample(examples, 40, 1) != stratified_sample(examples, 40, 2)


def test_classes_are_matched_by_name():
    assert label_numbers([Example("", "2"), Example("", "10")], ["1", "10", "2"]) == [2, 1]
    with pytest.raises(UserError, match="lacks: 3"):
        label_numbers([Example("", "3")], ["1", "2"])


SAVED_AS = {
    "clean": lambda text: text,
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "excel": lambda text: "\ufeff" + text.replace("\n", ",,\r\n") + ",,,,\r\n",
    "windows paths": lambda text: text.replace("/", "\\").replace("img\\", "C:\\Users\\a\\img\\"),
    "letter case": lambda text: text.replace("path,label", "Path, LABEL").replace(
        "img/x/x1.png,x", "IMG/x/X1.PNG,X"
    ),
    "title": lambda text: "Survey, 2026\n\n" + text.replace("\n", "\n\n"),
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_a_table_as_spreadsheets_save_it_equals_the_folders(tmp_path, style):
    paths = sorted(touch(tmp_path / "img", "xy", 10).glob("*/*"))
    text = "path,label\n" + "".join(
        f"img/{p.parent.name}/{p.name},{p.parent.name}\n" for p in paths
    )
    (tmp_path / "t.csv").write_text(SAVED_AS[style](text), newline="")
    assert contents(tmp_path / "t.csv") == contents(tmp_path / "img")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\nx/x0.png,a\nx/x0.png,b", "several labels"),
        ("path,label\nx/x0.png,a;b", "several labels"),
        ('path,label\nx/x0.png,"a,b"\nx/x1.png,a', "several labels"),
        ("path,label\nx/x0.png,a,b", "Several labels"),
        ("path,label,label2\nx/x0.png,a,b", "several labels"),
        ("path,label\nx/gone.png,a", "line 2: there is no file"),
        ("path,label,split\nx/x0.png,a,tset", "'tset' is not"),
        ("path,label,split\nx/x0.png,a,test\nx/x1.png,a,", "has no split"),
        ("file,kind\nx/x0.png,a", "no header row"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, text, cause):
    (touch(tmp_path, "x", 2) / "t.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        open_catalog(str(tmp_path / "t.csv"))


def test_split_folders_beside_class_folders_are_refused(tmp_path):
    touch(write_pictures(tmp_path, [("train", 1)]), ["forest"], 1)
    with pytest.raises(UserError, match="'train' beside 'forest'"):
        open_catalog(str(tmp_path))


def test_georeferenced_tiles_are_split_in_blocks(tmp_path):
    for row, column in np.ndindex(12, 12):
        path = tmp_path / "ab"[(row + column) % 2] / f"{row}_{column}.tif"
        write_geotiff(path, np.ones((4, 4, 1), "u2"), 400_000 + 40 * column, 4_000_000 - 40 * row)
    split = contents(tmp_path)
    blocks = [
        {tuple(int(n) // 2 for n in name.split("_")) for name, _ in split[s]} for s in SPLITS[:3]
    ]
    assert all(blocks) and sum(map(len, blocks)) == 36


def test_scenes_become_windows_away_from_the_test_tiles(tmp_path):
    ground = np.zeros((600, 600, 1), "u2")
    ground[100:300, 200:400] = 1
    write_geotiff(tmp_path / "unlabeled/scene.tif", ground)
    write_geotiff(tmp_path / "test/a/t.tif", ground[100:300, 200:400], 502_000, 3_999_000)
    write_geotiff(tmp_path / "train/a/t.tif", ground[:16, :16], 900_000, metres=20)
    windows = [example.read().pixels for example in open_catalog(str(tmp_path))["unlabeled"]]
    assert len(windows) > 400 and {window.shape for window in windows} == {(32, 32, 1)}
    assert not np.any(windows)


@pytest.fixture
def tfds(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    import tensorflow_datasets

    monkeypatch.setattr(tensorflow_datasets.core.utils.gcs_utils, "_is_gcs_disabled", True)
    return tensorflow_datasets


@pytest.mark.parametrize("key", ["image", "sentinel2"])
def test_a_tfds_set_is_read_and_split(tfds, key):
    images = real_or_random_images(13 if key == "sentinel2" else 3)
    feature = (
        tfds.features.Image()
        if key == "image"
        else tfds.features.Tensor(shape=images[0].shape, dtype=np.float32)
    )

    def generate(self):
        return ((i, {key: image, "label": i % 2}) for i, image in enumerate(images))

    def info(self):
        features = {key: feature, "label": tfds.features.ClassLabel(names=["train", "a/b"])}
        return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features))

    members = {
        "VERSION": tfds.core.Version("1.0.0"),
        "__module__": __name__,
        "_info": info,
        "_generate_examples": generate,
        "_split_generators": lambda self, _: {"train": generate(self)},
    }
    builder = type(f"Local{key.title()}", (tfds.core.GeneratorBasedBuilder,), members)
    catalog = open_catalog(f"tfds:{builder.name}")
    assert [len(catalog[s]) for s in SPLITS] == [14, 2, 4, 0]
    read = {(e.read().pixels.tobytes(), e.label) for e in catalog.unsplit}
    assert read == {(image.tobytes(), ["train", "a/b"][i % 2]) for i, image in enumerate(images)}


def real_or_random_images(bands):
    """From the 13-band EuroSAT files in TFADV_TEST_IMAGES, if that is set."""
    paths = sorted(pathlib.Path(os.environ.get("TFADV_TEST_IMAGES", "absent")).glob("*/*.tif"))[:20]
    pixels = [Example(str(path)).read().pixels for path in paths]
    pixels = pixels or np.random.default_rng(0).integers(0, 3000, (20, 8, 8, 13))
    return [p.astype("f4") if bands == 13 else (p[..., :3] // 16).astype("u1") for p in pixels]


def test_tfds_says_what_to_do_about_a_manual_download_or_a_wrong_name(tfds):
    with pytest.raises(UserError, match="downloaded by hand.*manual"):
        open_catalog("tfds:resisc45")
    with pytest.raises(UserError, match="no data set 'uc_merset'"):
        open_catalog("tfds:uc_merset")
