"""Finds the logits beneath a final softmax or sigmoid, whose gradients round to zero."""

import tensorflow as tf

from tfadv.losses import two_or_more_logits

_ACTIVATIONS = ("Softmax", "Sigmoid")
_SEE_THROUGH = ("Identity", "Cast", "Reshape", "Squeeze", "EnsureShape")


def final_activation_input(output: tf.Tensor) -> tf.Tensor | None:
    """Walks back through a traced graph. None if `output` is not an activation's result."""
    tensor = output
    while tf.is_symbolic_tensor(tensor):
        op = tensor.op
        if op.type in _ACTIVATIONS:
            return op.inputs[0]
        if op.type == "IdentityN":
            tensor = op.inputs[tensor.value_index]
        elif op.type in _SEE_THROUGH:
            tensor = op.inputs[0]
        else:
            break
    return None


def beneath_activation(output: tf.Tensor) -> tf.Tensor:
    """A model's output as a float32 row of two or more logits for each image."""
    found = final_activation_input(output) if tf.is_symbolic_tensor(output) else None
    logits = getattr(output, "_keras_logits", output) if found is None else found
    if logits.shape.rank != 2:
        logits = tf.reshape(logits, [-1, logits.shape[1:].num_elements()])
    return two_or_more_logits(logits)
