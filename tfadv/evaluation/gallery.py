"""A few images, their magnified perturbations and the results, for the report."""

import base64
from typing import Any

import numpy as np

from tfadv.attacks.ascent import maximize
from tfadv.data.pixels import PixelSpec
from tfadv.data.preview import as_pictures, png_bytes, visible_bands
from tfadv.evaluation.scoring import GALLERY_SIZE, Scores, TestImages, spread_over
from tfadv.evaluation.summary import class_name
from tfadv.losses import byol_loss
from tfadv.models.loading import LoadedModel
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel

_UNSUPERVISED_STEPS = 10


def build_gallery(
    model: LoadedModel,
    scores: Scores,
    images: TestImages,
    threat: ThreatModel,
    encoder: LoadedModel | None = None,
) -> list[dict[str, Any]]:
    """With an `encoder`, each entry also shows the perturbation found with no label."""
    fallen = sorted(scores.gallery)
    rows = [fallen[i] for i in spread_over(len(fallen), GALLERY_SIZE)]
    if not rows:
        return []
    spec, x = model.card.spec, images.load(rows)
    entries = []
    for row, image in zip(rows, x, strict=True):
        before, after = as_pictures(np.stack([image, scores.gallery[row]]), spec)
        entries.append(
            {
                "label": model.class_names[images.labels[row]],
                "became": class_name(model.class_names, scores.attacked[row]),
                "image": _data_url(before),
                "change": _magnified(scores.gallery[row] - image, spec),
                "result": _data_url(after),
            }
        )
    if encoder:
        other_view = encoder.fast(x[:, ::-1, ::-1])
        unsupervised = maximize(
            lambda candidate: byol_loss(encoder.fast(candidate), other_view),
            x,
            threat,
            _UNSUPERVISED_STEPS,
            Seeds.of(0, rows),
        )
        for entry, change in zip(entries, unsupervised.numpy() - x, strict=True):
            entry["unsupervised"] = _magnified(change, spec)
    return entries


def _magnified(change: np.ndarray, spec: PixelSpec) -> dict[str, Any]:
    factor = 0.5 / max(float(np.abs(change).max()), 1e-9)
    return {"factor": factor, "url": _data_url(0.5 + factor * visible_bands(change, spec))}


def _data_url(picture: np.ndarray) -> str:
    return "data:image/png;base64," + base64.b64encode(png_bytes(picture)).decode()
