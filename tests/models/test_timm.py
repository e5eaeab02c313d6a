"""timm's weights give PyTorch's features."""

import pathlib

import keras
import numpy as np
import pytest
import safetensors.numpy

from benchmarks.describe import describe
from tfadv import UserError, build_encoder

# What benchmarks/torch_twin.py returns for `seeded_weights` and `IMAGES`.
PYTORCH_FEATURES = pathlib.Path(__file__).with_name("pytorch_features.npz")
IMAGES = np.random.default_rng(0).random((1, 48, 40, 3), np.float32)


def seeded_weights(name):
    description, rng = describe(build_encoder(name, IMAGES.shape[1:])), np.random.default_rng(1)
    for key, value in description["weights"].items():
        if value.ndim == 4:
            new = rng.normal(size=value.shape) / np.sqrt(value[0].size)
        else:
            new = rng.uniform(-0.2, 0.2, value.shape) + key.endswith(("weight", "var"))
        description["weights"][key] = new.astype(np.float32)
    return description


def pytorch_features(description):
    torch = pytest.importorskip("torch", reason="PyTorch comes with tfadv[bench]")
    from benchmarks.torch_twin import from_description

    return from_description(description)(torch.tensor(IMAGES).permute(0, 3, 1, 2)).detach().numpy()


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_features_match_those_recorded_from_pytorch(name, tmp_path):
    safetensors.numpy.save_file(seeded_weights(name)["weights"], path := tmp_path / "w.safetensors")
    features = build_encoder("auto", IMAGES.shape[1:], str(path))(IMAGES)
    np.testing.assert_allclose(features, np.load(PYTORCH_FEATURES)[name], atol=1e-4)


def test_the_recorded_features_are_pytorchs():
    features = pytorch_features(seeded_weights("resnet18"))
    np.testing.assert_allclose(features, np.load(PYTORCH_FEATURES)["resnet18"], atol=1e-5)


@pytest.mark.parametrize(("name", "count"), [("resnet34", 21_284_672), ("resnet101", 42_500_160)])
def test_parameter_counts_are_the_published_ones(name, count):
    assert sum(np.prod(v.shape) for v in build_encoder(name).trainable_weights) == count


def test_weights_fit_any_band_count_and_refuse_another_network(tmp_path):
    path = str(tmp_path / "w.safetensors")
    safetensors.numpy.save_file(seeded_weights("resnet18")["weights"], path)
    features = []
    for bands in (1, 3, 13):
        keras.utils.set_random_seed(bands)
        encoder = build_encoder("auto", (48, 40, bands), path, ([0.5] * bands, [0.2] * bands))
        features.append(encoder(IMAGES[..., :1].repeat(bands, -1)))
    np.testing.assert_allclose(features[::2], [features[1]] * 2, atol=1e-3)
    with pytest.raises(UserError, match="holds a resnet18"):
        build_encoder("resnet50", weights=path)
