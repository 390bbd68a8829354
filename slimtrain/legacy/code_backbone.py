"""A net of TensorFlow 1 code as a backbone."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from slimtrain import errors, layers, nets
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.legacy.code import importer, tracing
from slimtrain.legacy.code.tracing import NetFunction, Trace
from slimtrain.legacy.graphs import last_layer
from slimtrain.legacy.graphs.blueprint import Blueprint, Mode
from slimtrain.legacy.graphs.computation import variables_of
from slimtrain.legacy.graphs.model import GraphLayer
from slimtrain.nets.layouts import scopes_of

AUXILIARY = "AuxLogits"
# A number of classes that no other axis of a variable is likely to have.
_MARKER = 1013
_NO_OPTIONS = ("num_classes", "is_training", "weight_decay", "reuse", "final_endpoint")

Shapes = Mapping[str, tuple[int, ...]]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class CodeBackbone(nets.Backbone):
    """A net of old code. It has no root scope: its variables keep the code's own names.

    Attributes:
        function: The code's net, whose signature tells its options.
        configured: From the classes, the weight decay and the options, to the function to trace.
    """

    function: Callable[..., Any]
    configured: Callable[[int, float, Mapping[str, Any]], NetFunction]
    scope: str = ""

    @property
    def options(self) -> dict[str, Any]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        own = {p.name: p.default for p in parameters if p.default is not p.empty}
        return (
            {k: x for k, x in own.items() if k not in _NO_OPTIONS}
            | super().options
            | {"use_aux_head": True}
        )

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
        with_aux = options.pop("use_aux_head", True) and num_classes and not final_endpoint
        # Old code may have no headless form, so features are what its last layer reads.
        net = self.configured(num_classes or 2, s.weight_decay, options)
        collections = tracing.REGULARIZERS, tracing.LOSSES
        whole = tracing.trace_net(net, images.shape[1:], loss_collections=collections)

        def main(mode: Mode) -> tf.Tensor:
            logits, end_points = self._parts(mode, num_classes or 2)
            if final_endpoint and final_endpoint not in end_points:
                raise errors.unknown("final_endpoint", final_endpoint, end_points)
            if final_endpoint or num_classes:
                return end_points[final_endpoint] if final_endpoint else logits
            if (features := last_layer.last_layer_input(logits, mode.computation)) is None:
                raise UserError(f"{self.name} has no one last layer. Name an end point.")
            return features

        names = self._end_points_before(main(whole.inference), whole)
        if with_aux and AUXILIARY in self._parts(whole.training)[1]:
            names.append(AUXILIARY)

        is_whole = num_classes and not final_endpoint
        modes = (whole.training, whole.inference) if is_whole else ()
        heads = [last_layer.kernel_and_bias_names(main(mode), mode.computation) for mode in modes]
        head = heads[-1] if heads and all(heads) else []

        def chosen(mode: Mode) -> list[tf.Tensor]:
            # NASNet has its auxiliary head in training alone, and nothing reads it otherwise.
            end_points = {AUXILIARY: main(mode)} | self._parts(mode)[1]
            features = [last_layer.last_layer_input(main(mode), mode.computation)] if head else []
            return [main(mode), *(end_points[name] for name in names), *features]

        graph = GraphLayer(whole.giving(chosen), s.path)
        x, *others = graph(images)
        graph.head_weights = head
        graph.node_names = self._node_names(whole.inference) if is_whole else {}
        s.end_points.update(zip(names, others[: len(names)], strict=True))
        if AUXILIARY in names:
            s.end_point(_as_rows(s.end_points[AUXILIARY]), AUXILIARY)
        return _as_rows(x) if is_whole else x

    def inner_head(self, model: keras.Model) -> tuple[layers.Tensor, list[Any]] | None:
        (graph,) = layers.find_layers(model, GraphLayer)
        weights = [graph.variable(name) for name in graph.head_weights]
        return (graph.output[-1], weights) if weights else None

    def head_scopes(self, model: keras.Model, **options: Any) -> Sequence[str]:
        trace = self._marked(tuple(model.input.shape[1:]), options)
        body = {*variables_of([self._parts(trace.mode)[0]]), *trace.mode.computation.assigned}
        heads = [
            n
            for n, d in trace.declared.items()
            if _MARKER in d.shape or (n not in body and "aux" in n.lower())
        ]
        return scopes_of(heads, trace.declared)

    def classes_and_channels(self, shapes: Shapes, size: int, **options: Any) -> tuple[int, int]:
        """Returns the class and channel counts of a checkpoint. With no head, it has 0 classes."""
        declared = self._marked((size, size, self.channels), options).declared
        alike = {
            n: (d.shape, shapes[n])
            for n, d in declared.items()
            if len(shapes.get(n, ())) == len(d.shape) > 0
        }
        heads = [stored[own.index(_MARKER)] for own, stored in alike.values() if _MARKER in own]
        first = next((stored[2] for own, stored in alike.values() if len(own) == 4), 0)
        return heads[-1] if heads else 0, 1 if first == 1 else self.channels

    def _node_names(self, mode: Mode) -> dict[str, str]:
        """Returns the code's own names for the ops of its logits and of their softmax."""
        logits, end_points = self._parts(mode)
        scores = last_layer.before_reshapes(logits)
        names = {"logits": logits.op.name}
        for x in end_points.values():
            op = last_layer.before_reshapes(x).op
            if op.type == "Softmax" and last_layer.before_reshapes(op.inputs[0]) is scores:
                names["probabilities"] = x.op.name
        return names

    def _marked(self, shape: tuple[int, ...], options: Mapping[str, Any]) -> Trace:
        own = {name: value for name, value in options.items() if name != "use_aux_head"}
        return Trace.record(self.configured(_MARKER, 0.0, own), tf.TensorSpec([2, *shape]), True)

    def _parts(self, mode: Mode, num_classes: int = 0) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """Returns the logits, and the end points that are tensors."""
        result = mode.result
        logits, *rest = result if isinstance(result, list | tuple) else [result]
        sides = logits.shape[1:].as_list() if tf.is_tensor(logits) and logits.shape.rank else []
        if not sides or (num_classes and num_classes not in (sides[-1], _width(sides))):
            raise UserError(
                f"{self.name} must return the logits of its {num_classes} classes, or those and a "
                f"dict of end points. It returns first: {str(logits)[:200]}\n"
                "For a net that is no classifier, run its own script, with `slimtrain run`."
            )
        found = rest[0].items() if rest and isinstance(rest[0], Mapping) else ()
        return logits, {str(name): x for name, x in found if tf.is_tensor(x)}

    def _end_points_before(self, last: tf.Tensor, net: Blueprint) -> list[str]:
        """Returns the per-example end points of both modes that need no variable after `last`."""
        computation, needed = net.inference.computation, set(variables_of([last]))
        others = [op for op in computation.variables if op.name not in needed]
        beyond, in_training = computation.after(others), self._parts(net.training)[1]
        return [
            name
            for name, x in self._parts(net.inference)[1].items()
            if name in in_training and name != AUXILIARY and x.op not in beyond
            if x.shape.rank and x.shape[0] in (None, computation.batch_size)
        ]


def load_net_fn(
    name: str, folders: Sequence[str] = (), flags: Mapping[str, Any] | None = None
) -> CodeBackbone:
    """Returns the net that `--net_fn` names, as `file.py:function` or `file.py:function:arg_scope`.

    Args:
        name: That text.
        folders: Where the file's imports are looked for too.
        flags: The values of its `tf.app.flags`.
    """
    path, _, names = name.partition(".py:")
    if not names:
        raise UserError(f"--net_fn is {name}. Give a file and a function, as in my_net.py:my_net.")
    module = importer.load(f"{path}.py", folders=folders, flags=flags)
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    for unknown in set(names.split(":")) - functions.keys():
        raise errors.unknown(f"function in {path}.py:", unknown, functions)
    own, _, scope_name = names.partition(":")
    function = functions[own]
    if not all(_takes(function, argument) for argument in ("num_classes", "is_training")):
        raise UserError(
            f"{own} must take the images, `num_classes` and `is_training`, as slim's nets do. "
            "Write a function that does, and calls it: see docs/legacy.md."
        )
    if scope_name := scope_name or _arg_scope_for(own, functions):
        log.info("Building %s within %s.", own, scope_name)
    arg_scope = functions.get(scope_name)
    if not any(
        f and "weight_decay" in inspect.signature(f).parameters for f in (function, arg_scope)
    ):
        log.info("%s takes no weight_decay, so its regularisers are those of its code.", own)

    def configured(
        num_classes: int, weight_decay: float, options: Mapping[str, Any]
    ) -> NetFunction:
        def net(images: tf.Tensor, is_training: bool) -> Any:
            offered = {"weight_decay": weight_decay, "is_training": is_training}
            with contextlib.ExitStack() as stack:
                if arg_scope:
                    defaults = arg_scope(**declared_by(arg_scope, offered))
                    stack.enter_context(importer.import_slim("").arg_scope(defaults))
                arguments = declared_by(function, offered) | {"is_training": is_training, **options}
                return function(images, num_classes=num_classes, **arguments)

        return net

    size = getattr(function, "default_image_size", 0)
    label = f"{os.path.basename(path)}.py:{names}"
    return CodeBackbone(name=label, image_size=size, function=function, configured=configured)


def declared_by(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of the arguments for which the function has a parameter."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in arguments.items() if name in parameters}


def _takes(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _arg_scope_for(name: str, functions: Mapping[str, Any]) -> str:
    """Returns the name of a net's arg scope, such as `resnet_arg_scope` for `resnet_v1_50`."""
    stems = {key: key.removesuffix("_arg_scope") for key in functions if key.endswith("_arg_scope")}
    stems.pop("add_arg_scope", None)
    fitting = [key for key, stem in stems.items() if name.lower().startswith(stem.lower())]
    if fitting or not stems:
        return max(fitting, key=len, default="training_scope" * ("training_scope" in functions))
    raise UserError(
        f"which arg scope is {name} built in? Add one of {', '.join(stems)} to --net_fn, as in "
        f"file.py:{name}:{next(iter(stems))}. For none, add a function that returns {{}}."
    )


def _width(sides: Sequence[int | None]) -> int | None:
    """The length of the one axis that is longer than 1, if there is just one."""
    longer = [side for side in sides if side != 1]
    return longer[0] if len(longer) == 1 else None


def _as_rows(logits: layers.Tensor) -> layers.Tensor:
    """Flattens logits that a net left as a 1x1 map."""
    return layers.flatten(logits) if logits.shape[2:] and _width(logits.shape[1:]) else logits
