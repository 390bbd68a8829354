"""Copies a net, with fake quantisation on each tensor that its int8 form has."""

import collections
import functools
import zlib
from typing import Any

import keras

from slimtrain import internals, layers, variables
from slimtrain.errors import UserError
from slimtrain.layers import Tensor
from slimtrain.layers.dropout_layers import Dropout
from slimtrain.layers.fake_quant import (
    KERNELS,
    RoundedActivations,
    RoundedKernel,
    UnitConv,
    has_layer_norm,
)
from slimtrain.layers.pools import Pool
from slimtrain.layers.resize import Resize
from slimtrain.layers.squeeze import SpatialSqueeze
from slimtrain.layers.tokens import Attention
from slimtrain.nets.segmentation.scales import MergedLogits

SCOPE = "quantization"

_KERNELS = (*KERNELS, keras.layers.SeparableConv2D)
_NORMS = (layers.BatchNormalization, keras.layers.BatchNormalization)
# What int8 kernels apply to their own result, before they round it.
_CLAMPS = (keras.activations.relu, keras.activations.relu6)
# In int8, these give their output the levels of their input.
_SAME_LEVELS = (
    Pool,
    Dropout,
    Resize,
    SpatialSqueeze,
    keras.layers.AveragePooling2D,
    keras.layers.Cropping2D,
    keras.layers.Dropout,
    keras.layers.Flatten,
    keras.layers.MaxPooling2D,
    keras.layers.Reshape,
    keras.layers.ZeroPadding2D,
)


def quantize(model: keras.Model, delay: int = 0) -> keras.Model:
    """Returns a copy of a functional model that rounds its kernels and its activations to 8 bits.

    The copy has the same weights under the same names. In training it rounds from the global step
    `delay` on, and learns the ranges of the activations from the start. In inference it always
    rounds, so it needs ranges first: from training, `restore_ranges` or `calibrate`.

    In a net with layer norm, only what enters and leaves a kernel is rounded.
    """
    if delay < 0:
        raise UserError(f"the delay is {delay}. Give the step at which rounding begins, from 0.")
    if any(layer.is_opaque for layer in layers.find_layers(model, layers.ScopedLayer)):
        raise UserError(
            "a net from old code or from a graph cannot be quantised. Keep it in float, or port it "
            "to slimtrain's layers: see docs/legacy.md."
        )
    if layers.find_layers(model, RoundedActivations):
        raise UserError(f"{model.name} is quantised already. Pass the float model.")
    rewriter = _Rewriter(delay, kernels_only=has_layer_norm(model))
    return keras.models.clone_model(
        model, clone_function=lambda operation: operation, call_function=rewriter.call
    )


class _Rewriter:
    """Applies a copy of each operation in turn, and remembers a name for each result."""

    def __init__(self, delay: int, kernels_only: bool) -> None:
        self._delay, self._kernels_only = delay, kernels_only
        self._names: dict[int, str] = {}
        self._copies: dict[int, list[Any]] = {}
        self._roundings: dict[str, RoundedActivations] = {}
        self._rounded_forms: dict[int, Tensor] = {}
        self._layer_names: collections.Counter[str] = collections.Counter()

    def call(self, operation: Any, *args: Any, **kwargs: Any) -> Tensor:
        args, kwargs = keras.tree.map_structure(self._entering, (args, kwargs))
        if isinstance(operation, keras.Model):
            return self._inline(operation, args[0])
        name = self._name(operation, keras.tree.flatten((args, kwargs)))
        has_kernel = isinstance(operation, _KERNELS)
        rounds = has_kernel or not self._kernels_only
        if has_kernel and self._kernels_only:
            args = (self._rounded_once(args[0], f"{self._names[id(args[0])]}/read"),)
        if rounds and _scales_alone(operation):
            args = (UnitConv(dtype=operation.dtype_policy.name)(args[0]), *args[1:])
        if isinstance(operation, Attention):
            # Between two rounded tensors, TFLite would round the attention's weights too, and most
            # of them to 0. These exact factors keep it in float.
            x = self._apply_copy(operation, name, *args[:2], args[2] * 2) * 0.5
        else:
            x = self._apply_copy(operation, name, *args, **kwargs)
        if activation := _separate_activation(operation):
            x = self._rounded(x, f"{name}/linear") if has_kernel or _is_ours(operation) else x
            x = self._activated(x, activation, operation.dtype_policy, name)
        rounds = rounds and _has_own_levels(operation)
        outputs = []
        for i, y in enumerate(keras.tree.flatten(x)):
            own_name = f"{name}/{i}" if i else name
            outputs.append(self._rounded(y, own_name) if rounds else y)
            self._names[id(outputs[-1])] = own_name
        return keras.tree.pack_sequence_as(x, outputs)

    def _inline(self, model: keras.Model, inputs: Any) -> Tensor:
        """Applies the layers of a nested model in its place."""
        if not getattr(model, "outputs", None):
            raise UserError(
                f"{model.name} hides its layers in a `call` method, so they cannot be quantised. "
                "Keep the net in float, or build it as `keras.Model(inputs, outputs)`."
            )
        outputs = model.outputs[0] if isinstance(model, keras.Sequential) else model.output
        graph = keras.Function(model.inputs, outputs)
        return internals.run_graph(graph, inputs, lambda op: functools.partial(self.call, op))

    def _entering(self, x: Any) -> Any:
        """Rounds an input of the model, which is the only tensor that has no name yet."""
        if not isinstance(x, keras.KerasTensor) or id(x) in self._names:
            return x
        return self._rounded_once(x, x.name)

    def _rounded_once(self, x: Tensor, name: str) -> Tensor:
        """Rounds a tensor for all that read it, unless it is rounded already."""
        if id(x) not in self._rounded_forms:
            self._rounded_forms[id(x)] = self._rounded(x, name)
            self._names[id(self._rounded_forms[id(x)])] = name
        return self._rounded_forms[id(x)]

    def _name(self, operation: Any, arguments: list[Any]) -> str:
        """Names an operation by its scope, its weights or its inputs: Keras's own names vary."""
        if _is_ours(operation) and operation.scope:
            return operation.name
        if weights := getattr(operation, "weights", None):
            return variables.name_of(weights[0]).rpartition("/")[0].replace("/", ".")
        sources = ",".join(self._names[id(x)] for x in arguments if id(x) in self._names)
        return f"{type(operation).__name__}_{zlib.crc32(sources.encode()):08x}"

    def _apply_copy(self, operation: Any, name: str, *args: Any, **kwargs: Any) -> Tensor:
        if id(operation) not in self._copies:
            self._copies[id(operation)] = self._copy(operation)
        *firsts, last = copies = self._copies[id(operation)]
        for first in firsts:
            args = (self._rounded(first(*args), f"{name}/depthwise"),)
        x = last(*args, **kwargs)
        if isinstance(operation, keras.Layer):
            _take_weights(copies, operation)
        return x

    def _copy(self, operation: Any) -> list[Any]:
        """Returns what takes an operation's place: two layers for a separable convolution."""
        try:
            config = operation.get_config()
            config |= {"activation": None} if _separate_activation(operation) else {}
            if count := self._layer_names[operation.name]:  # Nested models may share names.
                config["name"] = f"{operation.name}.{count}"
            self._layer_names[operation.name] += 1
            is_pair = isinstance(operation, keras.layers.SeparableConv2D)
            copies = _separated(config) if is_pair else [type(operation).from_config(config)]
        except (NotImplementedError, ValueError):  # Such as a `Lambda`.
            return [operation]
        return [
            RoundedKernel(f"{x.name}/rounded", x, delay=self._delay)
            if isinstance(x, KERNELS)
            else x
            for x in copies
        ]

    def _activated(self, x: Tensor, activation: Any, policy: Any, name: str) -> Tensor:
        if activation is keras.activations.hard_sigmoid:  # It takes two ops in int8.
            return self._rounded(keras.ops.relu6(x + 3), f"{name}/clamped") * (1 / 6)
        return keras.layers.Activation(activation, dtype=policy)(x)

    def _rounded(self, x: Tensor, name: str) -> Tensor:
        if not keras.backend.is_float_dtype(x.dtype):
            return x
        if name not in self._roundings:
            self._roundings[name] = RoundedActivations(f"{SCOPE}/{name}", delay=self._delay)
        y = self._roundings[name](x)
        return self._rounded_forms.setdefault(id(y), y)


def roundings_that_feed(rounding: RoundedActivations) -> list[RoundedActivations]:
    """Returns the roundings whose values reach this one with no arithmetic on the way."""
    found, nodes = [], [p for node in internals.calls_of(rounding) for p in node.parent_nodes]
    while nodes:
        operation, parents = (node := nodes.pop()).operation, node.parent_nodes
        if isinstance(operation, RoundedActivations):
            found.append(operation)
        elif isinstance(operation, keras.layers.Concatenate):
            nodes += parents
        elif _keeps_levels(operation) or _is_identity(operation, parents):
            nodes += parents[:1]
    return found


def _keeps_levels(operation: Any) -> bool:
    return isinstance(operation, _SAME_LEVELS) or type(operation).__name__ == "Split"


def _is_identity(operation: Any, parents: list[Any]) -> bool:
    """Whether it merges its inputs, and has only one."""
    return len(parents) == 1 and isinstance(operation, MergedLogits)


def _activation(operation: Any) -> Any:
    activation = getattr(operation, "activation", None)
    return None if activation is keras.activations.linear else activation


def _is_ours(operation: Any) -> bool:
    return isinstance(operation, layers.ScopedLayer)


def _separated(config: dict[str, Any]) -> list[keras.Layer]:
    """Returns the two halves of Keras's separable convolution."""
    window = ("kernel_size", "strides", "padding", "dilation_rate", "depth_multiplier")
    both = {key: config[key] for key in ("dtype", "trainable", "data_format")}
    first = both | {key: config[key] for key in window} | {"name": f"{config['name']}.depthwise"}
    second = both | {key: config[key] for key in ("filters", "use_bias", "activation", "name")}
    return [
        keras.layers.DepthwiseConv2D(use_bias=False, **first),
        keras.layers.Conv2D(kernel_size=1, **second),
    ]


def _take_weights(copies: list[keras.Layer], original: keras.Layer) -> None:
    """Gives the copies the values of a layer's weights, and what Keras's config leaves out."""
    weights = (weight for copy in copies for weight in copy.weights)
    for new, old in zip(weights, original.weights, strict=True):
        new.assign(old)
        if not _is_ours(original):
            variables.with_name(new, variables.name_of(old))
            new.regularizer, new.trainable = old.regularizer, old.trainable
    if isinstance(original, keras.layers.Normalization):
        copies[0].finalize_state()


def _separate_activation(operation: Any) -> Any:
    """Returns a layer's activation, such as hard swish, if int8 makes it an op of its own."""
    activation = _activation(operation)
    if isinstance(operation, keras.layers.Activation):
        return activation if activation is keras.activations.hard_sigmoid else None
    is_known = _is_ours(operation) or isinstance(operation, _KERNELS)
    return activation if is_known and activation not in _CLAMPS else None


def _has_own_levels(operation: Any) -> bool:
    if _keeps_levels(operation) or _activation(operation) is keras.activations.softmax:
        return False
    return not _is_fused_with_next(operation)


def _is_fused_with_next(operation: Any) -> bool:
    """Whether int8 does the operation and the only one that reads its result in one kernel."""
    readers = {call.operation for call in internals.calls_reading(operation)}
    if len(readers) != 1 or _activation(operation):
        return False
    if isinstance(reader := readers.pop(), _NORMS):
        return isinstance(operation, _KERNELS)
    can_clamp = isinstance(operation, _KERNELS + _NORMS) or type(operation).__name__ == "Add"
    return can_clamp and _is_clamp(reader)


def _is_clamp(operation: Any) -> bool:
    if isinstance(operation, keras.layers.ReLU):
        is_plain = not (operation.negative_slope or operation.threshold)
        return is_plain and operation.max_value in (None, 6)
    return isinstance(operation, keras.layers.Activation) and operation.activation in _CLAMPS


def _scales_alone(operation: Any) -> bool:
    """Whether it scales each channel, with no kernel before it to fold that into."""
    if not isinstance(operation, _NORMS):
        return isinstance(operation, keras.layers.Rescaling | keras.layers.Normalization)
    parents = (node.parent_nodes for node in internals.calls_of(operation))
    return not all(parent and _is_fused_with_next(parent[0].operation) for parent in parents)
