"""Copies a net, with fake quantisation on each tensor that its int8 form has."""

import zlib
from typing import Any

import keras

from slimtrain import internals, layers
from slimtrain.errors import UserError
from slimtrain.layers import Tensor
from slimtrain.layers.dropout_layers import Dropout
from slimtrain.layers.fake_quant import RoundedActivations, RoundedKernel, UnitConv
from slimtrain.layers.kernels import KernelLayer
from slimtrain.layers.pools import Pool
from slimtrain.layers.resize import Resize
from slimtrain.layers.squeeze import SpatialSqueeze
from slimtrain.nets.segmentation.scales import MergedLogits

SCOPE = "quantization"

# What int8 kernels apply to their own result, before they round it.
_CLAMPS = (keras.activations.relu, keras.activations.relu6)
# In int8, these give their output the levels of their input.
_SAME_LEVELS = (
    Pool,
    Dropout,
    Resize,
    SpatialSqueeze,
    keras.layers.Cropping2D,
    keras.layers.Flatten,
    keras.layers.Reshape,
    keras.layers.ZeroPadding2D,
)


def quantize(model: keras.Model, delay: int = 0) -> keras.Model:
    """Returns a copy of a functional model that rounds its kernels and its activations to 8 bits.

    The copy has the same weights under the same names. In training it rounds from the global step
    `delay` on, and learns the ranges of the activations from the start. In inference it always
    rounds, so it needs ranges first: from training, `restore_ranges` or `calibrate`.
    """
    if delay < 0:
        raise UserError(f"the delay is {delay}. Give the step at which rounding begins, from 0.")
    if any(layer.is_opaque for layer in layers.find_layers(model, layers.ScopedLayer)):
        raise UserError(
            "a net from old code or from a graph cannot be quantised. Keep it in float, or port it "
            "to slimtrain's layers: see docs/legacy.md."
        )
    for inner in layers.find_layers(model, keras.Model):
        if inner is not model:
            raise UserError(f"{inner.name} is nested in {model.name}. Quantise it before nesting.")
    if layers.find_layers(model, RoundedActivations):
        raise UserError(f"{model.name} is quantised already. Pass the float model.")
    return keras.models.clone_model(
        model, clone_function=lambda operation: operation, call_function=_Rewriter(delay).call
    )


class _Rewriter:
    """Applies a copy of each operation in turn, and remembers a name for each result."""

    def __init__(self, delay: int) -> None:
        self._delay = delay
        self._names: dict[int, str] = {}
        self._copies: dict[int, Any] = {}
        self._roundings: dict[str, RoundedActivations] = {}
        self._inputs: dict[int, Tensor] = {}

    def call(self, operation: Any, *args: Any, **kwargs: Any) -> Tensor:
        args, kwargs = keras.tree.map_structure(self._entering, (args, kwargs))
        name = self._name(operation, keras.tree.flatten((args, kwargs)))
        is_lone_norm = isinstance(operation, layers.BatchNormalization) and not _is_folded(
            operation
        )
        if is_lone_norm or isinstance(operation, keras.layers.Rescaling):
            args = (UnitConv(dtype=operation.dtype_policy)(args[0]), *args[1:])
        x = self._apply_copy(operation, *args, **kwargs)
        if activation := _separate_activation(operation):
            x = self._rounded(x, f"{name}/linear")
            x = keras.layers.Activation(activation, dtype=operation.dtype_policy)(x)
        outputs = []
        for i, y in enumerate(keras.tree.flatten(x)):
            own_name = f"{name}/{i}" if i else name
            outputs.append(self._rounded(y, own_name) if _has_own_levels(operation) else y)
            self._names[id(outputs[-1])] = own_name
        return keras.tree.pack_sequence_as(x, outputs)

    def _entering(self, x: Any) -> Any:
        """Rounds an input of the model, which is the only tensor that has no name yet."""
        if not isinstance(x, keras.KerasTensor) or id(x) in self._names:
            return x
        if id(x) not in self._inputs:
            self._inputs[id(x)] = self._rounded(x, x.name)
            self._names[id(self._inputs[id(x)])] = x.name
        return self._inputs[id(x)]

    def _name(self, operation: Any, arguments: list[Any]) -> str:
        """Names an operation by its scope, or else by its inputs: Keras's own names vary."""
        if isinstance(operation, layers.ScopedLayer) and operation.scope:
            return operation.name
        sources = ",".join(self._names[id(x)] for x in arguments if id(x) in self._names)
        return f"{type(operation).__name__}_{zlib.crc32(sources.encode()):08x}"

    def _apply_copy(self, operation: Any, *args: Any, **kwargs: Any) -> Tensor:
        if id(operation) not in self._copies:
            linear = {"activation": None} if _separate_activation(operation) else {}
            copy = type(operation).from_config(operation.get_config() | linear)
            if isinstance(copy, KernelLayer):
                copy = RoundedKernel(f"{copy.name}/rounded", copy, delay=self._delay)
            self._copies[id(operation)] = copy
        copy = self._copies[id(operation)]
        x = copy(*args, **kwargs)
        if isinstance(operation, keras.Layer):
            copy.set_weights(operation.get_weights())
        return x

    def _rounded(self, x: Tensor, name: str) -> Tensor:
        if not keras.backend.is_float_dtype(x.dtype):
            return x
        if name not in self._roundings:
            self._roundings[name] = RoundedActivations(f"{SCOPE}/{name}", delay=self._delay)
        return self._roundings[name](x)


def roundings_that_feed(rounding: RoundedActivations) -> list[RoundedActivations]:
    """Returns the roundings whose values reach this one with no arithmetic on the way."""
    found, nodes = [], [p for node in internals.calls_of(rounding) for p in node.parent_nodes]
    while nodes:
        operation, parents = (node := nodes.pop()).operation, node.parent_nodes
        if isinstance(operation, RoundedActivations):
            found.append(operation)
        elif isinstance(operation, keras.layers.Concatenate):
            nodes += parents
        elif isinstance(operation, _SAME_LEVELS) or _is_identity(operation, parents):
            nodes += parents[:1]
    return found


def _is_identity(operation: Any, parents: list[Any]) -> bool:
    """Whether it merges its inputs, and has only one."""
    return len(parents) == 1 and isinstance(operation, MergedLogits)


def _activation(operation: Any) -> Any:
    activation = getattr(operation, "activation", None)
    return None if activation is keras.activations.linear else activation


def _separate_activation(operation: Any) -> Any:
    """Returns a layer's activation, such as hard swish, if int8 makes it an op of its own."""
    activation = _activation(operation) if isinstance(operation, layers.ScopedLayer) else None
    return None if activation in _CLAMPS else activation


def _has_own_levels(operation: Any) -> bool:
    if isinstance(operation, _SAME_LEVELS) or _activation(operation) is keras.activations.softmax:
        return False
    return not _is_fused_with_next(operation)


def _is_fused_with_next(operation: Any) -> bool:
    """Whether int8 does the operation and the only one that reads its result in one kernel."""
    calls = internals.calls_reading(operation)
    if len(calls) != 1 or _activation(operation):
        return False
    reader = calls[0].operation
    if isinstance(reader, layers.BatchNormalization):
        return isinstance(operation, KernelLayer)
    can_clamp = isinstance(operation, KernelLayer | layers.BatchNormalization)
    is_clamp = isinstance(reader, keras.layers.Activation) and reader.activation in _CLAMPS
    return is_clamp and (can_clamp or type(operation).__name__ == "Add")


def _is_folded(norm: layers.BatchNormalization) -> bool:
    return all(
        parent and _is_fused_with_next(parent[0].operation)
        for parent in (node.parent_nodes for node in internals.calls_of(norm))
    )
