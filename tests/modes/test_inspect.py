import json
import shutil

import numpy as np
from PIL import Image

from tests.support import save_picture, write_pictures


def test_inspect_counts_and_names_what_is_wrong(cli, tmp_path):
    data = write_pictures(tmp_path / "data")
    (data / "train/1/broken.jpg").write_text("broken")
    shutil.copy(data / "test/2/test1_0.png", data / "unlabeled/twin.png")
    save_picture(data / "train/2/wide.png", np.zeros((5, 11, 1)))
    out = cli("inspect", dataset=data, output_dir=tmp_path).out
    found = json.loads((tmp_path / "inspect.json").read_text())
    assert found["images"] == {"train": 42, "val": 16, "test": 20, "unlabeled": 17}
    assert found["sizes"] == {"8×8": 93, "11×5": 1} and found["classes"]["val"]["10"] == 4
    assert len(found["unreadable"]) == len(found["in_two_splits"]) == 1
    assert "broken.jpg" in out and "twin.png" in out and "8×8×3" in out
    assert Image.open(tmp_path / "samples.png").size == (120, 60)


def test_the_demo_is_called_synthetic(cli, tmp_path):
    assert "synthetic" in cli("inspect", output_dir=tmp_path).out
