"""What tfadv stores beside a model's weights, in a .keras file or a SavedModel."""

import dataclasses
import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from tfadv.data.pixels import PixelSpec
from tfadv.runs import FORMAT_VERSION, require_known_format

CARD_FILE = "tfadv.json"
_HASHES_FILE = "tfadv-learned.npy"


@dataclasses.dataclass(frozen=True)
class ModelCard:
    """An encoder has no `class_names`. `learned` hashes every image that shaped the weights."""

    spec: PixelSpec
    class_names: list[str] | None = None
    learned: frozenset[int] = frozenset()
    training: dict[str, Any] = dataclasses.field(default_factory=dict)

    def to_files(self) -> dict[str, bytes]:
        description = {
            "format_version": FORMAT_VERSION,
            "pixels": dataclasses.asdict(self.spec),
            "class_names": self.class_names,
            "training": self.training,
        }
        hashes = io.BytesIO()
        np.save(hashes, np.array(sorted(self.learned), np.uint64))
        return {CARD_FILE: json.dumps(description).encode(), _HASHES_FILE: hashes.getvalue()}

    @classmethod
    def from_files(cls, read: Callable[[str], bytes], origin: str) -> "ModelCard":
        require_known_format(stored := json.loads(read(CARD_FILE)), origin)
        hashes = np.load(io.BytesIO(read(_HASHES_FILE)), allow_pickle=False)
        return cls(
            PixelSpec.from_json(stored["pixels"]),
            stored["class_names"],
            frozenset(hashes.tolist()),
            stored["training"],
        )
