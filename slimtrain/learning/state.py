"""The variables that a train step adds to the model's, under slim's names."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.variables import Variable, backing, with_name


class State:
    """Everything that a checkpoint holds, by name. Use it inside the strategy's scope."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.untrained: dict[int, Variable] = {}
        self.global_step = self.add("global_step", tf.constant(0, tf.int64))

    def include(self, model_variables: dict[str, Variable]) -> None:
        """Registers a model's variables. Another step may have registered some already."""
        for name, variable in model_variables.items():
            if self.variables.setdefault(name, variable) is not variable:
                raise UserError(f"the name {name} is taken. Give each net its own `scope`.")

    def adopt(self, name: str, variable: Variable) -> str:
        """Registers a variable. A name that is taken gains `_1`, `_2`, ..., as in TensorFlow 1."""
        numbered = (f"{name}_{i}" for i in itertools.count(1))
        name = next(n for n in itertools.chain([name], numbered) if n not in self.variables)
        self.variables[name] = variable
        return name

    def add(self, name: str, value: Any, beside: Variable | None = None) -> tf.Variable:
        """Makes a variable. One `beside` another shares its devices and its synchronisation."""
        placement: Any = contextlib.nullcontext()
        options = {}
        if beside is not None:
            beside = backing(beside)
            placement = tf.distribute.get_strategy().extended.colocate_vars_with(beside)
            if beside.synchronization == tf.VariableSynchronization.ON_READ:
                options = {"synchronization": beside.synchronization}
                options["aggregation"] = beside.aggregation
        with placement:
            variable = tf.Variable(value, trainable=False, **options)
        return with_name(variable, self.adopt(name, variable))


@contextlib.contextmanager
def preserving(variables: Iterable[Variable]) -> Iterator[None]:
    """Gives the variables their values back at the end."""
    values = [(variable, backing(variable).read_value()) for variable in variables]
    try:
        yield
    finally:
        for variable, value in values:
            variable.assign(value)


# Inside a step, each replica changes its own copy through the handle. All replicas hold the same
# averaged gradients, so the copies stay equal with no further reduction.


def assign(variable: Variable, value: Any) -> None:
    tf.raw_ops.AssignVariableOp(resource=backing(variable).handle, value=value)


def assign_sub(variable: Variable, value: Any) -> None:
    tf.raw_ops.AssignSubVariableOp(resource=backing(variable).handle, value=value)


def assign_add(variable: Variable, value: Any) -> None:
    tf.raw_ops.AssignAddVariableOp(resource=backing(variable).handle, value=value)
