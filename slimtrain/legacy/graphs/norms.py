"""Finds the batch norms of a graph by what they do, so a hand-written one is found as slim's is.

A batch norm takes a mean and a variance of the batch, and moves two variables towards them.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from slimtrain.layers.batch_norms import Norm, normalize_across_replicas
from slimtrain.legacy.graphs import kernels, state, walks
from slimtrain.legacy.graphs.computation import SIZES, Computation
from slimtrain.legacy.graphs.replay import Substitute, Value, read

_REDUCTIONS = ("Mean", "Sum", *kernels.FUSED_NORMS)
# Between a mean and the variance around it.
_CENTERING = ("Cast", "Identity", "Pow", "Square", "SquaredDifference", "StopGradient", "Sub")


@dataclasses.dataclass(frozen=True)
class Statistic:
    """A mean or a variance.

    Attributes:
        of_batch: Its tensor.
        reductions: The ops that take it over the batch.
        assignments: Those that it leads to. The last one stores it.
    """

    batch_value: tf.Tensor
    reductions: frozenset[tf.Operation]
    assignments: list[tf.Operation]

    @property
    def name(self) -> str:
        return state.variable_of(self.assignments[-1]).name


@dataclasses.dataclass(frozen=True)
class Site:
    """One use of a batch norm that takes the batch's statistics."""

    mean: Statistic
    variance: Statistic
    decay: float

    @property
    def names(self) -> tuple[str, str]:
        return self.mean.name, self.variance.name


class GraphNorm(Norm):
    """Exposes one batch norm of a graph as a `Norm`. The `GraphLayer` owns its variables."""

    def __init__(self, site: Site, variables: Mapping[str, Value]) -> None:
        super().__init__(site.mean.name.rpartition("/")[0], site.decay)
        # Through a function, since Keras would take an attribute's variables for this layer's.
        self._find = lambda: tuple(variables[name] for name in site.names)
        self.built = True

    @property
    def statistics(self) -> tuple[Any, Any]:
        return self._find()

    def substitutes(self, site: Site) -> dict[tf.Operation, Substitute]:
        """Returns what must run in the place of the graph's ops, for the layer's present state."""
        if not self.moves_statistics:
            return stored(site, *self.statistics)
        found = _synchronized(site) if self.spans_replicas else {}
        if self.decay != site.decay:
            found |= _skipped(site)
        return found

    def move(self, mean: tf.Tensor, variance: tf.Tensor) -> None:
        """Updates the statistics, if the graph's own assignments were skipped for their decay."""
        for moving, batch_value in zip(self.statistics, (mean, variance), strict=True):
            target = tf.cast(tf.reshape(batch_value, moving.shape), moving.dtype)
            moving.assign(target + (read(moving) - target) * self.decay)


def sites_in(computation: Computation) -> list[Site]:
    used = set(walks.post_order([y.op for y in computation.outputs], walks.producers))
    led_to = collections.defaultdict(list)
    for op in computation.ops(*state.ASSIGNMENTS):
        if (tensor := _source_of(op, used, computation)) is not None:
            led_to[tensor.name].append(op)
    statistics = []
    for name, ops in led_to.items():
        tensor = computation.graph.get_tensor_by_name(name)
        if tensor.shape.is_fully_defined() and (reductions := _reductions(tensor, computation)):
            statistics.append(
                Statistic(tensor, reductions, sorted(ops, key=_stores_final_statistic))
            )
    pairs = [(_mean_for(variance, statistics), variance) for variance in statistics]
    with tf.init_scope():  # They may be first asked for while a function is traced.
        return [Site(mean, own, _decay(own, computation)) for mean, own in pairs if mean]


def stored(site: Site, mean: Value, variance: Value) -> dict[tf.Operation, Substitute]:
    """Returns substitute ops that make a batch norm use its moving statistics, unchanged."""

    def fused(op: tf.Operation, inputs: list[tf.Tensor], attributes: kernels.Attributes) -> Any:
        moments = [tf.reshape(read(value), [-1]) for value in (mean, variance)]
        return kernels.fused_norm(op, [*inputs[:3], *moments], attributes | {"is_training": False})

    def unfused(value: Value, like: tf.Tensor, _: list[Value]) -> list[tf.Tensor]:
        return [tf.cast(tf.reshape(read(value), like.shape), like.dtype)]

    first, second = site.mean.batch_value, site.variance.batch_value
    if first.op is second.op:
        return _skipped(site) | {first.op: _by_kernel(first.op, fused)}
    return _skipped(site) | {
        first.op: functools.partial(unfused, mean, first),
        second.op: functools.partial(unfused, variance, second),
    }


def _synchronized(site: Site) -> dict[tf.Operation, Substitute]:
    def fused(op: tf.Operation, inputs: list[tf.Tensor], attributes: kernels.Attributes) -> Any:
        x, gamma, beta, *_ = inputs
        return normalize_across_replicas(x, beta, gamma, attributes["epsilon"], unbiased=True)

    def unfused(op: tf.Operation, inputs: list[tf.Tensor], attributes: kernels.Attributes) -> Any:
        (own,) = kernels.run_unchanged(op, inputs, attributes)
        return [tf.distribute.get_replica_context().all_reduce("MEAN", own)]

    ops = site.mean.reductions | site.variance.reductions
    return {op: _by_kernel(op, fused if len(ops) == 1 else unfused) for op in ops}


def _by_kernel(op: tf.Operation, kernel: kernels.Kernel) -> Substitute:
    return lambda inputs: kernels.run(op, [read(x) for x in inputs], kernel=kernel)


def _skipped(site: Site) -> dict[tf.Operation, Substitute]:
    assignments = [*site.mean.assignments, *site.variance.assignments]
    return dict.fromkeys(assignments, lambda inputs: inputs[:1])


def _source_of(
    assignment: tf.Operation, used: set[tf.Operation], computation: Computation
) -> tf.Tensor | None:
    """Follows an assignment back to the tensor that it shares with the ops which the net uses."""
    op = assignment
    while len(inputs := _value_inputs(op, computation)) == 1:
        is_deviation = op.type == "Sqrt" or inputs[0].op.type == "Sqrt"
        op = inputs[0].op
        # Renormalisation stores `sqrt(variance + epsilon)`.
        if op in used and not is_deviation:
            return inputs[0]
    return None


def _value_inputs(op: tf.Operation, computation: Computation) -> list[tf.Tensor]:
    """Returns the inputs that depend on the values of the images, and not on their size alone."""
    return [x for x in op.inputs if x.op in computation.value_dependent_ops]


def _reductions(x: tf.Tensor, computation: Computation) -> frozenset[tf.Operation]:
    """Returns the reductions through which alone a tensor depends on the input, or none."""
    if x.op.type in kernels.FUSED_NORMS:
        return frozenset([x.op] if x.value_index and x.op.get_attr("is_training") else [])

    def behind(op: tf.Operation) -> list[tf.Operation]:
        return [] if op.type in _REDUCTIONS else [x.op for x in _value_inputs(op, computation)]

    ends = frozenset(op for op in walks.post_order([x.op], behind) if not behind(op))
    return ends if all(op.type in ("Mean", "Sum") for op in ends) else frozenset()


def _stores_final_statistic(assignment: tf.Operation) -> bool:
    """Whether an assignment is to a statistic that inference reads.

    Debiasing and renormalisation keep further variables, which it does not read.
    """
    name = state.variable_of(assignment).name
    return not re.search(r"(biased|renorm_\w+|moving_stddev)$", name)


def _mean_for(variance: Statistic, statistics: list[Statistic]) -> Statistic | None:
    """Returns the mean that a statistic is taken around, if it is a variance."""
    own, near = variance.batch_value, set(variance.reductions)
    if own.op.type in kernels.FUSED_NORMS:
        return next((s for s in statistics if s.batch_value is own.op.outputs[1] is not own), None)
    reduced = [op.inputs[0].op for op in variance.reductions]
    near.update(walks.post_order(reduced, lambda op: walks.producers(op) * (op.type in _CENTERING)))
    size = own.shape.num_elements()
    others = (
        s for s in statistics if s is not variance and s.batch_value.shape.num_elements() == size
    )
    return next(
        (s for s in others if s.reductions <= near and s.reductions != variance.reductions), None
    )


def _decay(statistic: Statistic, computation: Computation) -> float:
    """Measures a batch norm's decay, by updating a stored value of 1 with a batch value of 0."""
    assignment, batch_value = statistic.assignments[0], statistic.batch_value

    def behind(op: tf.Operation) -> list[tf.Operation]:
        return [] if op is batch_value.op or op.type in SIZES else walks.producers(op)

    ops, own = list(walks.post_order([assignment], behind)), state.variable_of(assignment)
    variables = {
        op.name: (tf.ones if op is own else tf.zeros)(*shape_and_type(op))
        for op in ops
        if op.type in state.VARIABLES
    }
    sizes = [op.outputs[0] for op in ops if op.type in SIZES]
    values = [
        tf.zeros(batch_value.shape, batch_value.dtype),
        *(2 * tf.ones(x.shape, x.dtype) for x in sizes),
    ]
    replay = computation.replay(variables=variables, waits=False).given(
        [batch_value, *sizes], values
    )
    new = state.ASSIGNMENTS[assignment.type](*replay.tensors(assignment.inputs))
    return round(float(tf.reduce_mean(new)), 6)


def shape_and_type(variable: tf.Operation) -> tuple[tf.TensorShape, tf.DType]:
    return tf.TensorShape(variable.get_attr("shape")), variable.get_attr("dtype")
