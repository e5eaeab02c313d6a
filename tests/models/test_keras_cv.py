import importlib
import os

import numpy as np
import pytest

from tests.support import saved_weights


def test_a_keras_cv_backbone_trains_as_the_encoder(cli, pictures, tmp_path):
    if not os.environ.get("TFADV_REQUIRE_KERAS_CV") and not importlib.util.find_spec("keras_cv"):
        pytest.skip("KerasCV comes with tfadv[keras-cv]")
    import keras_cv

    backbone = keras_cv.models.ResNetV2Backbone(
        stackwise_filters=[64, 16],
        stackwise_blocks=[2, 2],
        stackwise_strides=[1, 2],
        include_rescaling=True,
        block_type="basic_block",
    )
    backbone.save(path := tmp_path / "backbone.keras")
    flags = {"dataset": pictures, "steps": 3, "batch_size": 8, "image_size": 32}
    cli("pretrain", encoder=path, input_range="0,255", run_dir=tmp_path / "a", **flags)
    cli("finetune", init_from=tmp_path / "a", run_dir=tmp_path / "b", **flags)
    first_kernels = [
        backbone.get_weights(),
        saved_weights(tmp_path / "a", "encoder"),
        saved_weights(tmp_path / "b"),
    ]
    changes = np.abs(np.diff([weights[0] for weights in first_kernels], axis=0)).max((1, 2, 3, 4))
    assert (changes > 0).all() and (changes < 0.01).all()
