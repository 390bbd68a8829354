"""A saved graph as a backbone: with its own head, or under a new one."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from slimtrain import layers, nets
from slimtrain.errors import UserError
from slimtrain.legacy.graphs import input_size, last_layer
from slimtrain.legacy.graphs.blueprint import Blueprint, Mode
from slimtrain.legacy.graphs.model import GraphLayer
from slimtrain.legacy.graphs.ports import LAYERS
from slimtrain.legacy.graphs.saved import SavedGraph

NAME, HEAD = "graph", "new_head"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GraphBackbone(nets.Backbone):
    """The part of a saved graph between two tensors. Its weights are restored separately.

    Attributes:
        saved: The graph.
        input: The tensor that takes the images.
        output: The one that gives the classes, or else the features.
        declared: The height and the width that the graph is for, where it shows them.
    """

    saved: SavedGraph
    input: str
    output: str
    declared: tuple[int | None, int | None]
    name: str = NAME
    scope: str = ""

    @classmethod
    def between(
        cls, saved: SavedGraph, input: str | None = None, output: str | None = None
    ) -> Self:
        """Returns the net between two tensors. One that is left out is found, or asked for."""
        source = input or _find_input(saved)
        shape = input_size.declared(saved, source)
        if not _is_image_batch(shape):
            raise UserError(
                f"the input {source} of {saved.path} has the shape {shape}. Name a batch of "
                "images, with their channels last, in --input_node. Or use legacy.from_graph."
            )
        _, height, width, channels = shape.with_rank(4).as_list()
        output = output or _find_output(saved, source)
        channels = channels or input_size.channels(saved, source)
        if not (height or width):
            height = width = input_size.by_pooling(saved, source, output, channels)
        return cls(
            saved=saved,
            input=source,
            output=output,
            declared=(height, width),
            image_size=height or 0,
            channels=channels,
        )

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"new_head": False}

    def sides(self, size: int) -> tuple[int, int]:
        height, width = self.declared
        return size, width if width and size == height else size

    @functools.cached_property
    def num_classes(self) -> int:
        """The number of classes of the graph's own head, or 0 if its output is not logits."""
        logits = _logits(self._as_saved.inference)
        sides = (
            [None] if logits is None or logits.shape.rank is None else logits.shape[1:].as_list()
        )
        return sides[-1] or 0 if set(sides[:-1]) <= {1} else 0

    @functools.cached_property
    def implied_family(self) -> str | None:
        """Is "raw" if the graph itself rescales pixels from 0 to 255, and None if unknown."""
        computation = self._as_saved.inference.computation
        later = computation.after(computation.ops(*LAYERS))
        scaling = [
            op
            for op in computation.input_dependent_ops - later
            if op.type in ("Add", "AddV2", "Mul", "RealDiv", "Sub")
        ]
        values = (
            tf.get_static_value(x) for op in scaling for x in op.inputs if x.dtype.is_floating
        )
        sizes = [np.abs(value).max() for value in values if value is not None]
        is_raw = computation.input.dtype.is_integer or any(x > 50 or 0 < x < 0.02 for x in sizes)
        return "raw" if is_raw else None

    @property
    def variables(self) -> list[str]:
        """The names of the variables that the output depends on."""
        return list(self._as_saved.variables)

    def apply(
        self, s: layers.Scope, images: layers.Tensor, num_classes: int, **options: Any
    ) -> layers.Tensor:
        return self.apply_until(None, s, images, num_classes, **options)

    def apply_until(
        self,
        final_endpoint: str | None,
        s: layers.Scope,
        images: layers.Tensor,
        num_classes: int,
        **options: Any,
    ) -> layers.Tensor:
        """Adds the graph up to `final_endpoint`, which may name any of its tensors."""
        net = self._blueprint(final_endpoint or self.output, images.shape[1:])
        has_own_head = num_classes and not options.get("new_head")
        if not final_endpoint:
            net = net.giving(lambda mode: [_logits(mode) if has_own_head else _features(mode)])
        if net.inference.computation.input.dtype.is_integer:
            images = keras.ops.round(images)
        (x,) = GraphLayer(net, s.path)(images)
        if final_endpoint or not num_classes:
            return x
        if has_own_head:
            return keras.ops.reshape(x, (-1, num_classes))
        x = s.end_point(
            layers.spatial_mean(x, keepdims=False) if len(x.shape) == 4 else x, "features"
        )
        return layers.dense(s / HEAD, x, num_classes, activation=None)

    def head_scopes(self, model: keras.Model, **options: Any) -> Sequence[str]:
        return [HEAD] if options.get("new_head") else []

    @functools.cached_property
    def _as_saved(self) -> Blueprint:
        shape = [*self.declared, self.channels]
        is_declared = self.saved.spec_of(self.input).shape.with_rank(4)[1:].as_list() == shape
        return self.saved.blueprint(self.input, [self.output], None, None if is_declared else shape)

    def _blueprint(self, output: str, shape: Sequence[int]) -> Blueprint:
        if output == self.output and self._as_saved.inference.computation.input.shape[1:] == shape:
            net = self._as_saved
        else:
            try:
                net = self.saved.blueprint(self.input, [output], input_shape=shape)
            except UserError as error:
                if tuple(shape) == (*self.declared, self.channels):
                    raise
                if not self.image_size:
                    raise UserError(
                        f"{self.saved.path} does not tell its image size, and fails at {shape[0]} "
                        f"pixels. Give the size that it was made for. TensorFlow says: {error}"
                    ) from error
                sides = " x ".join(map(str, (*self.declared, self.channels)))
                raise UserError(
                    f"{self.saved.path} is for images of {sides}. Leave out the flag for others."
                ) from error
        fresh = functools.partial(_fresh_value, net)
        return dataclasses.replace(net, initial_values=fresh, uses_stored_statistics=True)


def _is_image_batch(shape: tf.TensorShape) -> bool:
    return any(shape.is_compatible_with([None, None, None, channels]) for channels in (1, 3))


def _find_input(saved: SavedGraph) -> str:
    """Finds the image input. If the graph decodes files, that is its first layer's input."""
    for names in (saved.ports.inputs, saved.ports.first_reads):
        specs = {name: saved.spec_of(name) for name in names}
        found = [
            name for name, x in specs.items() if _is_image_batch(x.shape) and x.dtype.is_numeric
        ]
        if len(found) == 1:
            return found[0]
        if found:
            break
    likely = saved.listed(found or saved.ports.inputs)
    raise UserError(f"name the images of {saved.path} in --input_node.{likely}")


def _find_output(saved: SavedGraph, source: str) -> str:
    found = saved.ports.outputs(source)
    if len(main := [name for name in found if "aux" not in name.lower()] or found) != 1:
        raise UserError(f"name the output of {saved.path} in --output_node.{saved.listed(found)}")
    return main[0]


def _logits(mode: Mode) -> tf.Tensor | None:
    (output,) = mode.computation.outputs
    last = last_layer.before_reshapes(output)
    if last.op.type in ("ArgMax", "TopKV2"):
        last = last_layer.before_reshapes(output := last.op.inputs[0])
    if last.op.type in ("Softmax", "LogSoftmax"):
        return last.op.inputs[0]
    ops = last_layer.path_to_last_layer(output, mode.computation)
    return output if ops and all(op.type in last_layer.LINEAR for op in ops[:-1]) else None


def _features(mode: Mode) -> tf.Tensor:
    (output,) = mode.computation.outputs
    last = last_layer.before_reshapes(output)
    scores = last.op.inputs[0] if last.op.type == "Sigmoid" else _logits(mode)
    found = None if scores is None else last_layer.last_layer_input(scores, mode.computation)
    return output if found is None else found


def _fresh_value(net: Blueprint, _: Any, name: str) -> tf.Tensor:
    """Returns slim's default initial value, for a variable that is not restored."""
    declared = net.variables[name]
    if len(declared.shape) > 1 and declared.trainable:
        return keras.initializers.GlorotUniform()(declared.shape, declared.dtype)
    return (tf.ones if name.endswith(("gamma", "variance")) else tf.zeros)(
        declared.shape, declared.dtype
    )
