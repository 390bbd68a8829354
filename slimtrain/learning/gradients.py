"""The forward and backward pass of one replica."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from slimtrain.acceleration import traced
from slimtrain.errors import UserError
from slimtrain.learning.update import Gradients
from slimtrain.variables import Variable, backing, models_in

TOTAL_LOSS = "total_loss"

Batch = Any
# A term whose name begins so is logged, and is no part of the loss.
WATCHED = "training/"
LossFn = Callable[[Batch], Any]
Losses = dict[str, tf.Tensor]
Pass = Callable[[Batch], tuple[Losses, Gradients]]


def losses_of(model: Any, loss_fn: LossFn, batch: Batch) -> Losses:
    """Returns the named terms and `total_loss`, which also holds the model's regularisers."""
    result = loss_fn(batch)
    terms = dict(result) if isinstance(result, Mapping) else {"loss": result}
    if not terms or TOTAL_LOSS in terms:
        raise UserError(f"loss_fn must give at least one term, and none named {TOTAL_LOSS!r}.")
    for name, term in terms.items():
        if term is None or tf.convert_to_tensor(term).shape.rank:
            raise UserError(f"the term {name!r} from loss_fn is no scalar. Return its mean.")
        terms[name] = tf.cast(term, tf.float32)
    penalties = [tf.cast(loss, tf.float32) for net in models_in(model) for loss in net.losses]
    summed = [term for name, term in terms.items() if not name.startswith(WATCHED)]
    return terms | {TOTAL_LOSS: tf.add_n([*summed, *penalties])}


def differentiated(
    losses_fn: Callable[[Batch], Losses], variables: dict[str, Variable], scale: Variable | None
) -> Pass:
    """Returns the function from a batch to its losses and the gradients that exist.

    Only `variables` are watched, so there is no backward pass below the first trained layer.
    """
    sources = {name: backing(variable) for name, variable in variables.items()}

    def run(batch: Batch) -> tuple[Losses, Gradients]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(list(sources.values()))
            losses = losses_fn(batch)
            target = losses[TOTAL_LOSS] if scale is None else losses[TOTAL_LOSS] * scale
        found = zip(sources, tape.gradient(target, list(sources.values())), strict=True)
        gradients = {name: gradient for name, gradient in found if gradient is not None}
        if scale is not None:
            gradients = {name: tf.math.scalar_mul(1 / scale, g) for name, g in gradients.items()}
        return losses, gradients

    return run


def accumulated(run: Pass, parts: int) -> Pass:
    """Returns a pass that takes its batch in equal parts, one at a time, and gives the means."""

    def run_in_parts(batch: Batch) -> tuple[Losses, Gradients]:
        # Not kept, since a trace for XLA holds other ops than one without.
        once = traced(run)
        pieces = split(batch, parts, "gradient_accumulation_steps")
        stacked = tf.nest.map_structure(lambda *xs: tf.stack(xs), *pieces)

        def share(i: Any) -> Any:
            results = once(tf.nest.map_structure(lambda x: x[i], stacked))
            return tf.nest.map_structure(lambda x: tf.convert_to_tensor(x) / parts, results)

        _, means = tf.while_loop(
            lambda i, _: i < parts,
            lambda i, sums: (i + 1, tf.nest.map_structure(tf.add, sums, share(i))),
            (1, share(0)),
            parallel_iterations=1,
        )
        return means

    return run_in_parts


def split(batch: Batch, parts: int, why: str) -> list[Batch]:
    """Cuts a batch along its first axis into equal parts."""
    if parts == 1:
        return [batch]
    leaves = tf.nest.flatten(batch)
    for leaf in leaves:
        if not leaf.shape.rank or (leaf.shape[0] or 0) % parts:
            raise UserError(
                f"a batch of shape {leaf.shape} cannot be cut into {parts} equal parts for {why}. "
                f"Make the batch size a multiple of {parts}."
            )
    stacks = [_in_parts(leaf, parts) for leaf in leaves]
    return [tf.nest.pack_sequence_as(batch, [x[i] for x in stacks]) for i in range(parts)]


def _in_parts(x: tf.Tensor, parts: int) -> tf.Tensor:
    """Splits by reshaping, since a GPU has no `tf.split` for int64."""
    rest = [tf.shape(x)[i] if x.shape[i] is None else x.shape[i] for i in range(1, x.shape.rank)]
    return tf.reshape(x, [parts, -1, *rest])
