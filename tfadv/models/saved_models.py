"""Opens a SavedModel as a function of images, after checking that its graph only computes."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import convert_to_constants, op_def_registry

from tfadv import files
from tfadv.errors import UserError
from tfadv.models.card import CARD_FILE, ModelCard
from tfadv.models.logits import final_activation_input

EXTRA_ASSETS = "assets.extra"
# The stateful operations that touch nothing but the model's own memory.
_HARMLESS = re.compile(
    r"VarHandleOp|VarIsInitializedOp|(Read|Assign|AssignAdd|AssignSub)VariableOp|DisableCopyOnRead"
    r"|Resource(Gather|GatherNd)|StatefulPartitionedCall|If|While|Case|Assert|CheckNumerics(V2)?"
    r"|Random\w+|TruncatedNormal|Multinomial|RngReadAndSkip|(Mutable)?HashTable\w*|LookupTable\w+"
)
_REACHES_OUT = re.compile(r"File|PyFunc|Print|ImmutableConst|Dataset|Debug|Reader|Restore|Save|Rpc")
_CHECKPOINT_OPS = {"SaveV2", "RestoreV2", "MergeV2Checkpoints", "ShardedFilename"}


def is_saved_model(path: str) -> bool:
    return files.gfile.exists(os.path.join(path, "saved_model.pb"))


def find_saved_model(path: str) -> str | None:
    """`path` itself, or its newest version if `export` wrote to it."""
    if is_saved_model(path):
        return path
    names = [name.rstrip("/") for name in files.gfile.listdir(path)]
    versions = sorted((name for name in names if name.isdecimal()), key=int, reverse=True)
    return next(filter(is_saved_model, (os.path.join(path, name) for name in versions)), None)


def read_card(path: str) -> ModelCard | None:
    folder = os.path.join(path, EXTRA_ASSETS)
    if not files.gfile.exists(os.path.join(folder, CARD_FILE)):
        return None
    return ModelCard.from_files(lambda name: files.read_bytes(os.path.join(folder, name)), path)


class SavedFunction:
    """The serving signature's logits, or what lies beneath its final softmax or sigmoid."""

    def __init__(self, path: str) -> None:
        refuse_side_effects(path)
        try:
            self._loaded = tf.saved_model.load(path)
        except (tf.errors.OpError, ValueError, OSError, KeyError) as error:
            raise UserError(f"Cannot load {path}: {str(error).splitlines()[0]}") from error
        signatures = self._loaded.signatures
        if not signatures:
            raise UserError(f"{path} has no serving signature.")
        self._signature = signatures.get("serving_default") or next(iter(signatures.values()))
        inputs: Any = self._signature.structured_input_signature[1]
        self._input_name = next(iter(inputs), "")
        self._input = inputs.get(self._input_name)
        if len(inputs) != 1 or self._input.shape.rank not in (3, 4) or self._input.shape[0]:
            raise UserError(f"{path} must take one input: a batch of images, of any length.")
        self.input_shape = tuple(self._input.shape)
        outputs = self._signature.structured_outputs
        scores = [name for name in sorted(outputs) if outputs[name].dtype.is_floating]
        preferred = [name for name in ("logits", "probabilities") if name in scores][:1] or scores
        if len(preferred) != 1:
            raise UserError(
                f"{path} must return one row of scores an image, not {sorted(outputs)}."
            )
        self._output_name = preferred[0]
        self._beneath: Callable[[tf.Tensor], tf.Tensor] | None = None

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        dtype = self._input.dtype
        images = tf.cast(tf.round(images) if dtype.is_integer else images, dtype)
        if self._beneath:
            return self._beneath(images)
        return self._signature(**{self._input_name: images})[self._output_name]

    def strip_activation(self) -> bool:
        """Flattens the graph to find the final activation, and stops short of it from now on."""
        try:
            flat = convert_to_constants.convert_variables_to_constants_v2(
                self._signature, lower_control_flow=False, aggressive_inlining=True
            )
        except (tf.errors.OpError, ValueError):  # a graph that writes to its variables
            return False
        position = sorted(self._signature.structured_outputs).index(self._output_name)
        if (logits := final_activation_input(flat.outputs[position])) is not None:
            self._beneath = flat.prune(flat.inputs[0], logits)
        return logits is not None


def refuse_side_effects(path: str) -> None:
    try:
        content = files.read_bytes(os.path.join(path, "saved_model.pb"))
        saved = saved_model_pb2.SavedModel.FromString(content)
    except DecodeError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    for graph in saved.meta_graphs:
        if not graph.HasField("object_graph_def"):
            raise UserError(f"{path} is in TensorFlow 1's format. Export it with TensorFlow 2.")
        savers = _checkpoint_functions(graph)
        for owner, node in _nodes(graph):
            if _has_side_effects(node.op) and not (owner in savers and node.op in _CHECKPOINT_OPS):
                raise UserError(
                    f"{path} is refused: its graph holds the operation {node.op}, which can "
                    "read or write files or call Python."
                )


def _has_side_effects(op: str) -> bool:
    """An unknown name is a call to one of the graph's functions, which are checked too."""
    if (definition := op_def_registry.get(op)) is None:
        return False
    return bool(_REACHES_OUT.search(op) or (definition.is_stateful and not _HARMLESS.fullmatch(op)))


def _nodes(graph: Any) -> Iterator[tuple[str, Any]]:
    yield from (("", node) for node in graph.graph_def.node)
    for function in graph.graph_def.library.function:
        yield from ((function.signature.name, node) for node in function.node_def)


def _checkpoint_functions(graph: Any) -> set[str]:
    """The save and restore functions that every SavedModel has, if nothing else can call them."""
    saver = graph.saver_def
    entries = {saver.save_tensor_name.partition(":")[0], saver.restore_op_name}
    savers, called = set[str](), set(graph.object_graph_def.concrete_functions)
    for owner, node in _nodes(graph):
        names = {node.op}
        for value in node.attr.values():
            names |= {value.func.name, *(function.name for function in value.list.func)}
        (savers if not owner and node.name in entries else called).update(names)
    return savers - called - {""}
