"""Finds a classifier's logits and features by walking back from its output."""

import tensorflow as tf

from slimtrain.legacy.graphs import state, walks
from slimtrain.legacy.graphs.computation import Computation, variables_of
from slimtrain.legacy.graphs.ports import LAYERS, RESHAPES

LINEAR = ("Add", "AddV2", "BiasAdd", *RESHAPES)
_READS = ("Identity", "ReadVariableOp", *state.VARIABLES)


def before_reshapes(x: tf.Tensor) -> tf.Tensor:
    while x.op.type in RESHAPES:
        x = x.op.inputs[0]
    return x


def path_to_last_layer(x: tf.Tensor, computation: Computation) -> list[tf.Operation]:
    """Returns the ops from a tensor back to the last layer, or none if the path branches."""
    ops = [x.op]
    while ops[-1].type not in LAYERS:
        ways = [way.op for way in ops[-1].inputs if way.op in computation.value_dependent_ops]
        if len(ways) != 1:
            return []
        ops += ways
    return ops


def last_layer_input(logits: tf.Tensor, computation: Computation) -> tf.Tensor | None:
    """Returns the features that the last layer takes, or None if there is no such layer."""
    ops = path_to_last_layer(logits, computation)
    return ops[-1].inputs[LAYERS[ops[-1].type]] if ops else None


def kernel_and_bias_names(logits: tf.Tensor, computation: Computation) -> list[str]:
    """Returns the names of the last layer's kernel and bias, if the logits are just its output."""
    if not (ops := path_to_last_layer(logits, computation)):
        return []
    *later, layer = ops
    is_dense = layer.type == "MatMul" and not layer.get_attr("transpose_b")
    # The mean of a map of logits is the logits of the mean.
    allowed = LINEAR if is_dense else (*LINEAR, "Mean")
    if not (is_dense or layer.type == "Conv2D") or any(op.type not in allowed for op in later):
        return []
    features, kernel = layer.inputs
    if any(op.type not in _READS for op in walks.ancestors([kernel])):
        return []
    others = {*variables_of([logits])} - {*variables_of([features, kernel])}
    return [*variables_of([kernel]), *others] if len(others) == 1 else []
