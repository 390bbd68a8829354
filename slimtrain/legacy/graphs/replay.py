"""Runs the ops of a TensorFlow 1 graph where it is called: eagerly, or within a trace.

The ops land in the caller's own graph, so a tape, `acceleration`, XLA and the exports all see them
as they see those of any layer.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from slimtrain import internals
from slimtrain.legacy.graphs import editor, kernels, state, walks
from slimtrain.legacy.graphs.control_flow import Branches, ControlFlow, Loop, kind_of
from slimtrain.legacy.graphs.draws import DRAWS, Seed, draw

# A tensor, a `tf.TensorArray`, or a variable that is read only when an op computes with it.
Value = Any
# From an op's inputs to its outputs.
Substitute = Callable[[list[Value]], Sequence[Value]]

_PASSING_ON = ("Enter", "Identity", "LoopCond", "Merge", "NextIteration", "Switch")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_IFS, _WHILES = ("If", "StatelessIf"), ("While", "StatelessWhile")
# The ops with state that a replay runs in its own way.
STATEFUL = frozenset(
    {*state.VARIABLES, *state.ASSIGNMENTS, *state.READS, *state.ARRAYS, *DRAWS}
    | {*_CALLS, *_IFS, *_WHILES, "Assert", "Print", "CheckNumerics"}
)


@dataclasses.dataclass(frozen=True)
class Replay:
    """One pass over a graph. Each op runs once, when its result is first needed.

    Attributes:
        flow: The graph's branches and loops.
        variables: What stands for each variable of the graph, by name.
        seed: Decides the draws, if the graph has random ops.
        assigns: Whether assignments change the variables.
        waits: Whether an op's control inputs run too.
        dtype: The type in which convolutions and matrix products are computed.
        substitutes: What takes the place of some ops.
    """

    flow: ControlFlow
    variables: Mapping[str, Value] = dataclasses.field(default_factory=dict)
    seed: Seed | None = None
    assigns: bool = False
    waits: bool = True
    dtype: str = "float32"
    substitutes: Mapping[tf.Operation, Substitute] = dataclasses.field(default_factory=dict)
    _results: collections.ChainMap[tf.Operation, Sequence[Value]] = dataclasses.field(
        default_factory=collections.ChainMap
    )

    def given(self, tensors: Iterable[tf.Tensor], values: Iterable[Value]) -> Self:
        """Returns a pass that goes on from this one, in which those tensors have those values."""
        results: dict[tf.Operation, Sequence[Value]] = {
            x.op: [v] * len(x.op.outputs) for x, v in zip(tensors, values, strict=True)
        }
        return dataclasses.replace(self, _results=self._results.new_child(results))

    def tensors(self, tensors: Sequence[tf.Tensor]) -> list[Value]:
        """Returns the value of each of the graph's tensors."""
        self.run(x.op for x in tensors)
        return [read(self._value_of(x)) for x in tensors]

    def run(self, ops: Iterable[tf.Operation]) -> None:
        for op in walks.post_order(ops, self._needs, self._results):
            construct = self.flow.ending_at(op)
            if isinstance(construct, Branches):
                self._choose(construct)
            elif isinstance(construct, Loop):
                self._repeat(construct)
            else:
                self._results[op] = self._outputs(op, [self._value_of(x) for x in op.inputs])

    def _value_of(self, x: tf.Tensor) -> Value:
        return self._results[x.op][x.value_index]

    def _needs(self, op: tf.Operation) -> list[tf.Operation]:
        if construct := self.flow.ending_at(op):
            return construct.needs
        return walks.sources(op) if self.waits else walks.producers(op)

    def _outputs(self, op: tf.Operation, inputs: list[Value]) -> Sequence[Value]:
        if op in self.substitutes:
            return self.substitutes[op](inputs)
        if op.type in state.VARIABLES:
            return [self.variables[op.name]]
        if op.type in state.ASSIGNMENTS:
            return [self._assign(op, *inputs)]
        if internals.has_attribute(op, editor.GRADIENT_SEEDS):
            return self._with_own_gradient(op, [read(x) for x in inputs])
        if kind_of(op) in _PASSING_ON or op.type == "NoOp":
            return [_shaped(inputs[0], x) for x in op.outputs]
        if op.type in (*_CALLS, *_IFS, *_WHILES) or internals.is_function(op):
            return self._call_functions(op, inputs)
        outputs = self._compute(op, [read(x) for x in inputs])
        return [_shaped(y, x) for y, x in zip(outputs, op.outputs, strict=False)]

    def _compute(self, op: tf.Operation, inputs: list[Value]) -> Sequence[Value]:
        if op.type in DRAWS:
            assert self.seed
            return draw(op, self.seed, inputs)
        if special := state.READS.get(op.type) or state.ARRAYS.get(op.type):
            return tf.nest.flatten(special(op, *inputs))
        return kernels.run(op, inputs, self.dtype)

    def _assign(self, op: tf.Operation, variable: Value, *operands: Value) -> Value:
        new = state.ASSIGNMENTS[op.type](read(variable), *map(read, operands))
        if not (self.assigns and isinstance(variable, keras.Variable)):
            return tf.stop_gradient(new)
        variable.assign(new)
        return variable

    def _with_own_gradient(self, op: tf.Operation, inputs: list[tf.Tensor]) -> Sequence[Value]:
        seeds, results = (
            [op.graph.get_tensor_by_name(name.decode()) if name else None for name in names]
            for names in map(op.get_attr, (editor.GRADIENT_SEEDS, editor.GRADIENT_RESULTS))
        )

        def backward(*gradients: tf.Tensor) -> list[tf.Tensor | None]:
            back = self.given(seeds, gradients)
            return [None if x is None else back.tensors([x])[0] for x in results]

        return tf.custom_gradient(lambda *xs: (kernels.run(op, list(xs)), backward))(*inputs)

    def _choose(self, branches: Branches) -> None:
        def take(case: int) -> list[Value]:
            return self.given([], []).tensors([merge.inputs[case] for merge in branches.merges])

        def choose(case: int) -> list[Value]:
            if case == len(branches.cases) - 1:
                return take(case)
            condition, outcome = branches.cases[case]
            sides = [functools.partial(choose, case + 1), functools.partial(take, case)]
            return _cond(read(self._value_of(condition)), sides[outcome], sides[not outcome])

        for merge, value in zip(branches.merges, choose(0), strict=True):
            self._results[merge] = [_shaped(value, merge.outputs[0])]

    def _repeat(self, loop: Loop) -> None:
        current = [merge.outputs[0] for merge in loop.merges]
        last = self._while(
            lambda inner, values: inner.given(current, values).tensors([loop.condition])[0],
            lambda inner, values: inner.given(current, values).tensors(
                loop.inputs("NextIteration")
            ),
            [read(self._value_of(x)) for x in loop.inputs("Enter")],
            [x.shape for x in current],
        )
        for op, number in loop.exits.items():
            self._results[op] = [_shaped(last[number], op.outputs[0])]

    def _while(
        self,
        should_continue: Callable[["Replay", list[Value]], tf.Tensor],
        iterate: Callable[["Replay", list[Value]], list[Value]],
        first: list[Value],
        shapes: list[tf.TensorShape],
    ) -> list[Value]:
        """Runs a `tf.while_loop`, with a different seed in each iteration."""

        def for_iteration(number: tf.Tensor) -> Replay:
            return dataclasses.replace(self, seed=self.seed and self.seed.for_iteration(number))

        def body(number: tf.Tensor, values: list[Value]) -> tuple[tf.Tensor, list[Value]]:
            return number + 1, list(
                map(_within, iterate(for_iteration(number), values), invariants)
            )

        invariants = [
            x.shape.most_specific_compatible_shape(shape) if tf.is_tensor(x) else None
            for x, shape in zip(first, shapes, strict=True)
        ]
        return tf.while_loop(
            lambda number, values: should_continue(for_iteration(number), values),
            body,
            (tf.constant(0), first),
            (tf.TensorShape([]), [tf.TensorShape(shape) for shape in invariants]),
        )[1]

    def _call_functions(self, op: tf.Operation, inputs: list[Value]) -> Sequence[Value]:
        """Runs an op that has its work in the graph's library of functions."""

        def call(attribute: str | None, outer: Replay, arguments: list[Value]) -> list[Value]:
            graph = internals.function_of(op, op.get_attr(attribute).name if attribute else op.type)
            seed = outer.seed and outer.seed.for_op(op)
            inner = Replay(ControlFlow(graph), {}, seed, self.assigns, self.waits, self.dtype)
            inner = inner.given(graph.inputs, arguments)
            inner.run(graph.control_outputs)
            return inner.tensors(graph.outputs)

        if op.type in _IFS:
            sides = (
                functools.partial(call, f"{s}_branch", self, inputs[1:]) for s in ("then", "else")
            )
            return _cond(tf.cast(read(inputs[0]), tf.bool), *sides)
        if op.type in _WHILES:
            return self._while(
                lambda outer, values: call("cond", outer, values)[0],
                functools.partial(call, "body"),
                [read(x) for x in inputs],
                [x.shape if x.dtype != tf.resource else tf.TensorShape(None) for x in op.outputs],
            )
        return call("f" if op.type in _CALLS else None, self, inputs)


def read(value: Value) -> Value:
    return tf.convert_to_tensor(value) if isinstance(value, keras.Variable) else value


def _cond(condition: tf.Tensor, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    if (known := tf.get_static_value(condition)) is not None:
        return if_true() if known else if_false()
    return tf.nest.flatten(tf.cond(condition, if_true, if_false))


def _shaped(value: Value, like: tf.Tensor) -> Value:
    """Gives a value the static shape that the old graph knew, as from a `set_shape`."""
    return value if like.dtype == tf.resource else _within(value, like.shape)


def _within(value: Value, shape: tf.TensorShape | None) -> Value:
    if not tf.is_symbolic_tensor(value) or value.shape.is_subtype_of(tf.TensorShape(shape)):
        return value
    if value.shape.is_compatible_with(shape):
        # On a copy: what holds within a branch need not hold outside it.
        value = tf.identity(value)
        value.set_shape(shape)
    return value
