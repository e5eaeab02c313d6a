"""Reads a Keras model as a flat list of steps. The only code that uses Keras's node records."""

import dataclasses
import inspect
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import layers

from tfadv.models.convolution import NO_PADDING, Padding


@dataclasses.dataclass(frozen=True)
class Slot:
    """Names one intermediate tensor."""

    number: int
    shape: tuple[int | None, ...] | None = None


@dataclasses.dataclass(frozen=True)
class Step:
    """One call of a layer. A convolution may absorb the scaling and padding before it, and
    the norm after it."""

    layer: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: Any
    rescaling: layers.Rescaling | None = None
    padding: Padding = NO_PADDING
    norm: layers.BatchNormalization | None = None

    @property
    def reads(self) -> list[Slot]:
        leaves = keras.tree.flatten((self.args, self.kwargs))
        return [leaf for leaf in leaves if isinstance(leaf, Slot)]

    @property
    def has_modes(self) -> bool:
        return getattr(self.layer, "_call_has_training_arg", False)

    @property
    def always_training(self) -> bool:
        """True for noise that its author called with `training=True`, to keep it on in service.

        Augmentation layers record the same, but only because that is their default.
        """
        if self.kwargs.get("training") is not True or is_plain_norm(self):
            return False
        declared = inspect.signature(self.layer.call).parameters.get("training")
        return declared is not None and declared.default is not True


@dataclasses.dataclass(frozen=True)
class Graph:
    input: Slot
    steps: list[Step]
    outputs: Any


def is_plain_convolution(layer: Any) -> bool:
    return (
        type(layer) is layers.Conv2D
        and layer.groups == 1
        and tuple(layer.dilation_rate) == (1, 1)
        and layer.data_format == "channels_last"
    )


def is_plain_norm(step: Step) -> bool:
    if type(step.layer) is not layers.BatchNormalization or len(step.reads) != 1:
        return False
    rank = len(step.reads[0].shape or ())
    return step.layer.axis in (-1, rank - 1) and not getattr(step.layer, "renorm", False)


def read_graph(model: keras.Layer) -> Graph:
    numbers = itertools.count()
    shape = tuple(model.inputs[0].shape) if _is_functional(_unwrap(model)) else None
    source = Slot(next(numbers), shape)
    steps: list[Step] = []
    outputs = _inline(model, (source,), {}, None, steps, numbers)
    return Graph(source, _absorb_neighbours(steps, outputs), outputs)


def _unwrap(layer: Any) -> Any:
    return layer._functional or layer if type(layer) is keras.Sequential else layer


def _is_functional(layer: Any) -> bool:
    """False for a subclass with a `call` of its own, whose graph is not the whole story."""
    return isinstance(layer, keras.Function) and type(layer).call.__qualname__ == "Functional.call"


def _inline(
    layer: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    symbolic_outputs: Any,
    steps: list[Step],
    numbers: Iterator[int],
) -> Any:
    model = _unwrap(layer)
    if not _is_functional(model) or len(args) != 1:
        outputs = keras.tree.map_structure(
            lambda tensor: Slot(next(numbers), getattr(tensor, "shape", None)), symbolic_outputs
        )
        steps.append(Step(layer, args, kwargs, outputs))
        return outputs
    slots = dict(zip(map(id, model.inputs), keras.tree.flatten(args), strict=True))

    def resolve(structure: Any) -> Any:
        return keras.tree.map_structure(
            lambda leaf: slots[id(leaf)] if isinstance(leaf, keras.KerasTensor) else leaf, structure
        )

    for depth in sorted(model._nodes_by_depth, reverse=True):
        for node in model._nodes_by_depth[depth]:
            if node.operation and not node.is_input:
                node_args, node_kwargs = resolve((node.arguments.args, node.arguments.kwargs))
                produced = node.outputs[0] if len(node.outputs) == 1 else list(node.outputs)
                made = _inline(node.operation, node_args, node_kwargs, produced, steps, numbers)
                slots.update(zip(map(id, node.outputs), keras.tree.flatten(made), strict=True))
    return resolve(model._outputs_struct)


def _absorb_neighbours(steps: list[Step], outputs: Any) -> list[Step]:
    readers = Counter([slot for step in steps for slot in step.reads] + keras.tree.flatten(outputs))
    kept: dict[Slot, Step] = {}
    for step in steps:
        while step.args and isinstance(source := step.args[0], Slot) and readers[source] == 1:
            if source not in kept or not (merged := _merge(kept[source], step)):
                break
            del kept[source]
            step = merged
        kept[keras.tree.flatten(step.outputs)[0]] = step
    return list(kept.values())


def _merge(first: Step, second: Step) -> Step | None:
    if is_plain_convolution(second.layer) and second.rescaling is None:
        unpadded = second.layer.padding == "valid" and second.padding == NO_PADDING
        if type(first.layer) is layers.ZeroPadding2D and unpadded:
            return dataclasses.replace(second, args=first.args, padding=first.layer.padding)
        if type(first.layer) is layers.Rescaling and _scales_each_band(first):
            return dataclasses.replace(second, args=first.args, rescaling=first.layer)
    if (
        is_plain_convolution(first.layer)
        and first.layer.activation is keras.activations.linear
        and first.norm is None
        and is_plain_norm(second)
    ):
        return dataclasses.replace(first, outputs=second.outputs, norm=second.layer)
    return None


def _scales_each_band(step: Step) -> bool:
    scale, offset = step.layer.scale, step.layer.offset
    same_shape = step.args[0].shape == step.outputs.shape
    return same_shape and max(np.ndim(scale), np.ndim(offset)) <= 1 and bool(np.all(scale))


def segments(graph: Graph, least_steps: int) -> list[list[Step]]:
    """Cuts the steps at places where one tensor carries everything that is still needed."""
    last_read = {slot: i for i, step in enumerate(graph.steps) for slot in step.reads}
    last_read |= dict.fromkeys(keras.tree.flatten(graph.outputs), len(graph.steps))
    parts: list[list[Step]] = [[]]
    needed_until = last_read.get(graph.input, 0)
    for i, step in enumerate(graph.steps):
        parts[-1].append(step)
        if needed_until <= i and isinstance(step.outputs, Slot) and len(parts[-1]) >= least_steps:
            parts.append([])
        made = keras.tree.flatten(step.outputs)
        needed_until = max(needed_until, *(last_read.get(slot, 0) for slot in made))
    return [part for part in parts if part]
