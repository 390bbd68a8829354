"""Reads `tf.cond` and `tf.while_loop` back out of the `Switch` and `Merge` ops that they left.

Run as they are, those ops would have no gradient under a tape, and no place in XLA or TFLite.
"""

import collections
import dataclasses
import functools

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.legacy.graphs.walks import post_order, sources

# A tensor has a value only while this condition has this outcome.
Guard = frozenset[tuple[str, bool]]


def kind_of(op: tf.Operation) -> str:
    """Returns the op's type without a `Ref` prefix."""
    return op.type.removeprefix("Ref")


@dataclasses.dataclass(frozen=True)
class Branches:
    """The `Merge` ops of one `tf.cond`, which all depend on the same conditions.

    Attributes:
        merges: Each takes its input `i` in the first case `i` that holds.
        cases: A condition's tensor, and the outcome that the case stands for.
        needs: The ops outside all branches that the branches read.
    """

    merges: list[tf.Operation]
    cases: list[tuple[tf.Tensor, bool]]
    needs: list[tf.Operation]


@dataclasses.dataclass(frozen=True)
class Loop:
    """The parts of one `tf.while_loop`.

    Attributes:
        merges: Each gives a variable's value, from its first one and that of the iteration before.
        condition: Whether to run another iteration.
        exits: The ops that give a variable's last value, with the number of that variable.
        needs: The ops through which values enter it.
    """

    merges: list[tf.Operation]
    condition: tf.Tensor
    exits: dict[tf.Operation, int]
    needs: list[tf.Operation]

    def inputs(self, kind: str) -> list[tf.Tensor]:
        """Returns what each variable gets from its `Enter`, or from its `NextIteration`."""
        return [next(x for x in m.inputs if kind_of(x.op) == kind) for m in self.merges]


class ControlFlow:
    """The branches and the loops of one graph."""

    def __init__(self, graph: tf.Graph) -> None:
        self._graph = graph
        self._guards: dict[tf.Operation, Guard] = {}
        self._found: dict[tf.Operation, Branches | Loop] = {}

    def ending_at(self, op: tf.Operation) -> Branches | Loop | None:
        """Returns the construct that gives the op its value, if one does."""
        if op not in self._found and kind_of(op) == "Exit":
            loop = self._loop(op)
            self._found |= dict.fromkeys(loop.exits, loop)
        elif op not in self._found and _joins_branches(op):
            branches = self._branches(op)
            self._found |= dict.fromkeys(branches.merges, branches)
        return self._found.get(op)

    def _loop(self, exit_op: tf.Operation) -> Loop:
        merge, condition = exit_op.inputs[0].op.inputs
        entry = next(x.op for x in merge.op.inputs if kind_of(x.op) == "Enter")
        entries = self._entries[entry.get_attr("frame_name")]
        starts = [op.outputs[0] for op in entries if not op.get_attr("is_constant")]
        merges = [op for x in starts for op in x.consumers() if _starts_an_iteration(op)]
        exits = {
            op: number
            for number, variable in enumerate(merges)
            for switch in variable.outputs[0].consumers()
            if _ends_a_loop(switch)
            for op in switch.outputs[0].consumers()
        }
        return Loop(merges, condition, exits, entries)

    def _branches(self, merge: tf.Operation) -> Branches:
        cases, outer = self._cases(merge), self._guard(merge)
        merges = [op for op in self._merges[_scope(merge)] if self._cases(op) == cases]

        def inward(op: tf.Operation) -> list[tf.Operation]:
            return sources(op) if op in merges or not self._guard(op) <= outer else []

        needs = [op for op in post_order(merges, inward) if not inward(op)]
        tensors = [(self._graph.get_tensor_by_name(name), side) for name, side in cases]
        return Branches(merges, tensors, [*(x.op for x, _ in tensors), *needs])

    def _cases(self, merge: tf.Operation) -> list[tuple[str, bool]]:
        own = [self._guard_of(x) - self._guard(merge) for x in merge.inputs]
        if any(len(guard) != 1 for guard in own):
            raise UserError(
                f"{merge.name} merges branches as no `tf.cond` does. Write it with one."
            )
        return [case for guard in own for case in guard]

    def _guard(self, op: tf.Operation) -> Guard:
        for next_op in post_order([op], _without_back_edges, self._guards):
            guards = [self._guard_of(x) for x in next_op.inputs if x.op in self._guards]
            if _joins_branches(next_op):
                self._guards[next_op] = frozenset.intersection(*guards)
            else:
                waits = (self._guards[other] for other in next_op.control_inputs)
                self._guards[next_op] = frozenset().union(*guards, *waits)
        return self._guards[op]

    def _guard_of(self, x: tf.Tensor) -> Guard:
        guard = self._guards[x.op] if x.op in self._guards else self._guard(x.op)
        if kind_of(x.op) != "Switch" or _ends_a_loop(x.op):
            return guard
        condition = x.op.inputs[1]
        while condition.op.type == "Identity":
            condition = condition.op.inputs[0]
        return guard | {(condition.name, bool(x.value_index))}

    @functools.cached_property
    def _entries(self) -> dict[bytes, list[tf.Operation]]:
        found = collections.defaultdict(list)
        for op in (op for op in self._graph.get_operations() if kind_of(op) == "Enter"):
            found[op.get_attr("frame_name")].append(op)
        return found

    @functools.cached_property
    def _merges(self) -> dict[str, list[tf.Operation]]:
        found = collections.defaultdict(list)
        for op in self._graph.get_operations():
            if _joins_branches(op):
                found[_scope(op)].append(op)
        return found


def _scope(op: tf.Operation) -> str:
    return op.name.rpartition("/")[0]


def _starts_an_iteration(op: tf.Operation) -> bool:
    return kind_of(op) == "Merge" and any(kind_of(x.op) == "NextIteration" for x in op.inputs)


def _joins_branches(op: tf.Operation) -> bool:
    """Whether the op ends a `tf.cond`. A merge of one input, as slim makes them, does not."""
    return kind_of(op) == "Merge" and len(op.inputs) > 1 and not _starts_an_iteration(op)


def _ends_a_loop(op: tf.Operation) -> bool:
    return kind_of(op) == "Switch" and op.inputs[1].op.type == "LoopCond"


def _without_back_edges(op: tf.Operation) -> list[tf.Operation]:
    return [source for source in sources(op) if kind_of(source) != "NextIteration"]
