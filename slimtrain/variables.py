"""The name that a variable has in a checkpoint."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import keras

from slimtrain import internals
from slimtrain.errors import UserError

# A `keras.Variable` or a `tf.Variable`.
Variable: TypeAlias = Any
# A Keras model or layer, a train step, a dict from name to variable, or a list of variables
# and models.
Variables: TypeAlias = Any

_created = itertools.count(1)


def with_name(variable: Variable, name: str) -> Variable:
    """Fixes a variable's checkpoint name. Keras's own `path` depends on how a model was nested."""
    variable.checkpoint_name = name
    variable.creation_index = next(_created)
    return variable


def name_of(variable: Variable) -> str:
    """Returns the checkpoint name: slim's in our layers, else Keras's path or the plain name."""
    if hasattr(variable, "checkpoint_name"):
        return variable.checkpoint_name
    if isinstance(variable, keras.Variable):
        return variable.path
    return variable.name.removesuffix(":0")


def by_name(variables: Variables) -> dict[str, Variable]:
    """Returns a dict from checkpoint name to variable, in the order of creation."""
    if isinstance(variables, Mapping):
        return dict(variables)
    if isinstance(variables, keras.Layer):
        return _distinct(_weights(variables))
    if isinstance(variables, Iterable):
        return _distinct(itertools.chain.from_iterable(map(_weights, variables)))
    return by_name(variables.variables)


def models_in(variables: Variables) -> list[keras.Layer]:
    """Returns the Keras models and layers among `variables`, ignoring plain variables."""
    items = variables if isinstance(variables, list | tuple) else [variables]
    return [item for item in items if isinstance(item, keras.Layer)]


def _weights(item: Any) -> list[Variable]:
    if not isinstance(item, keras.Layer):
        return [item]
    return sorted(item.weights, key=lambda v: getattr(v, "creation_index", 0))


def _distinct(variables: Iterable[Variable]) -> dict[str, Variable]:
    named: dict[str, Variable] = {}
    for variable in variables:
        name = name_of(variable)
        if named.setdefault(name, variable) is not variable:
            raise UserError(
                f"two variables are both named {name}, so a checkpoint cannot tell them apart. "
                "Give each net its own `scope`, and each layer its own name."
            )
    return named


def backing(variable: Variable) -> Variable:
    """Returns the `tf.Variable` that holds a variable's value."""
    return internals.tf_variable(variable) if isinstance(variable, keras.Variable) else variable
