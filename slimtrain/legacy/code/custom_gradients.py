"""Gradients that old code defines in Python, written out as ops of its graph."""

from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from slimtrain import internals
from slimtrain.legacy.graphs.editor import GRADIENT_RESULTS, GRADIENT_SEEDS

Gradient = Callable[..., Any]

# Apart from TensorFlow's registry, which would keep a name for ever and refuse it a second time.
_registered: dict[str, Gradient] = {}


def register(name: str) -> Callable[[Gradient], Gradient]:
    """Replaces `tf.RegisterGradient` for old code."""

    def decorate(function: Gradient) -> Gradient:
        _registered[name] = function
        return function

    return decorate


def add_gradient_ops(ops: Iterable[tf.Operation]) -> dict[str, dict[str, list[str]]]:
    """Adds the backward pass of each op with a custom gradient to the graph.

    Returns, for each such op's name, the attributes that name the tensors of that pass.
    """
    found = {}
    for op in ops:
        name = internals.custom_gradient_name(op)
        if name or op.type in _registered:
            seeds = [tf.identity(y) for y in op.outputs]
            results = _backward(op, _registered.get(name or op.type), seeds)
            found[op.name] = {
                GRADIENT_SEEDS: [seed.name for seed in seeds],
                GRADIENT_RESULTS: ["" if x is None else tf.identity(x).name for x in results],
            }
    return found


def _backward(op: tf.Operation, function: Gradient | None, seeds: list[tf.Tensor]) -> list[Any]:
    if function:
        return tf.nest.flatten(function(op, *seeds))
    inputs = list(op.inputs)
    totals = tf.gradients(op.outputs, inputs, seeds, stop_gradients=inputs)
    # A tensor that is read twice gets its whole gradient once.
    names = [x.name for x in inputs]
    return [total if names.index(names[i]) == i else None for i, total in enumerate(totals)]
