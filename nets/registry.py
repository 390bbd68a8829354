"""The table of nets, and building one from its row."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from slimtrain import checkpoints, errors, layers, variables
from slimtrain.checkpoints.checkpoint import Checkpoint, InMemory
from slimtrain.errors import UserError
from slimtrain.layers.base import layer_name
from slimtrain.layers.scope import join
from slimtrain.layers.symbolic import explaining_symbolic_tensor_errors
from slimtrain.nets import layouts
from slimtrain.nets.backbone import Backbone
from slimtrain.nets.hub import repository
from slimtrain.nets.hub.hub_backbone import HubBackbone
from slimtrain.nets.keras_backbone import stable_paths
from slimtrain.nets.options import check_kind, check_limit
from slimtrain.nets.published import PUBLISHED, Published


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetSpec(Backbone):
    """A net that is written in slimtrain's layers.

    Attributes:
        function: `function(scope, images, num_classes, **options)` adds the layers and returns the
            logits, or the features when `num_classes` is 0. Its options are keyword-only.
    """

    function: Callable[..., layers.Tensor]

    @property
    def options(self) -> dict[str, Any]:
        parameters = inspect.signature(self.function).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY} | super().options

    @property
    def is_built_in(self) -> bool:
        return getattr(self.function, "func", self.function).__module__.startswith("slimtrain.")

    def apply(
        self, s: layers.Scope, images: layers.Tensor, num_classes: int, **options: Any
    ) -> layers.Tensor:
        return self.function(s, images, num_classes, **options)

    def head_scopes(self, model: keras.Model, **options: Any) -> Sequence[str]:
        whole = layouts.measure_layout(
            lambda: build(self, layouts.MARKER, scope="", **options)
        ).shapes
        heads = [
            name
            for name, x in whole.items()
            if layouts.MARKER in x or layouts.AUXILIARY.match(name)
        ]
        return [join(self.scope, scope) for scope in layouts.scopes_of(heads, whole)]


_SPECS: dict[str, Backbone] = {}
# Hub models are kept separately, because `identify` does not look for them.
_HUB_MODELS: dict[str, Backbone] = {}


def register(
    name: str, function: Callable[..., layers.Tensor], *, scope: str, image_size: int, **row: Any
) -> None:
    """Adds a net that is written in `slimtrain.layers`.

    Args:
        name: What `--model_name` and `build` call it.
        function: `function(scope, images, num_classes, **options)` adds the layers and returns the
            logits, or the features when `num_classes` is 0. Its options are keyword-only.
        scope: The root of its variables' names.
        image_size: The side of the images that it was designed for.
        **row: The other fields of a `Backbone`, such as `preprocessing`.
    """
    row.setdefault("published", PUBLISHED.get(name))
    register_backbone(
        NetSpec(name=name, function=function, scope=scope, image_size=image_size, **row)
    )


def register_backbone(backbone: Backbone) -> None:
    """Adds a net of any kind, such as a `KerasBackbone`, under its name.

    It takes the place of a net of your own of that name, so a notebook's cell can run again.
    """
    if isinstance(known := _SPECS.get(backbone.name), NetSpec) and known.is_built_in:
        raise UserError(f"the zoo has a net named {backbone.name!r}. Choose another name.")
    _SPECS[backbone.name] = backbone


def names() -> list[str]:
    """Returns the names of the registered nets, in order."""
    return sorted(_SPECS)


def spec(name: str) -> Backbone:
    """Returns the net of a name, or raises `UserError` with the nearest names.

    Besides a registered net, it may name `hf://OWNER/NAME`, or a folder that holds such a model.
    """
    if found := _SPECS.get(name) or _HUB_MODELS.get(name):
        return found
    if not repository.is_named(name):
        raise errors.unknown("net", name, _SPECS)
    return describe(name)


def is_hub_model(name: str) -> bool:
    return name not in _SPECS and (name in _HUB_MODELS or repository.is_named(name))


def describe(name: str, record: Mapping[str, Any] | None = None) -> Backbone:
    """Registers a hub model under its name, from a run's `record` or else from its files."""
    _HUB_MODELS[name] = HubBackbone.open(name, record)
    return _HUB_MODELS[name]


def open_pretrained(net: Backbone, sides: tuple[int, int]) -> tuple[Checkpoint, Published]:
    """Returns the weights that `--pretrained` stands for: published, or made by the net's code."""
    if found := net.pretrained(sides) or brought_weights(net, sides):
        return found
    having = [other for other, row in _SPECS.items() if row.published]
    raise UserError(
        f"{net.name} has no published checkpoint to download. Give --checkpoint_path, or take one "
        f"of the nearest nets that have: {', '.join(errors.nearest(net.name, having))}"
    )


def brought_weights(net: Backbone, sides: tuple[int, int]) -> tuple[Checkpoint, Published] | None:
    """Returns the body's weights if building the net loads them, as `keras.applications` does.

    Such a net has the same first kernel each time that it is built.
    """
    if isinstance(net, NetSpec) and net.is_built_in:
        return None
    shape = (*sides, net.channels)
    models = [build(net, 2, input_shape=shape) for _ in range(2)]
    first, second = map(variables.by_name, models)
    kernel = next((name for name, value in first.items() if len(value.shape) > 1), None)
    if not kernel or not np.array_equal(first[kernel], second[kernel]):
        return None
    heads = tuple(net.head_scopes(models[0]))
    tensors = {name: x.numpy() for name, x in first.items() if not name.startswith(heads)}
    source = f"the weights that {net.name} comes with"
    return InMemory(source, tensors), Published(source, net.image_size, net.preprocessing)


def build(
    name: str | Backbone,
    num_classes: int | None,
    *,
    input_shape: Sequence[int | None] | None = None,
    scope: str | None = None,
    weight_decay: float = 0.0,
    final_endpoint: str | None = None,
    pretrained: bool = False,
    **options: Any,
) -> keras.Model:
    """Returns a model for which `model(images, training=...)` gives `(logits, end_points)`.

    Args:
        name: One of `names()`, a hub model as `spec` takes it, or any `Backbone`.
        num_classes: The number of logits. With 0 or None the net has no head and gives features.
        input_shape: Without the batch axis. Defaults to the net's own.
        scope: Replaces the root of the variables' names.
        weight_decay: The scale of the L2 regulariser.
        final_endpoint: The end point at which the net stops. It takes the place of the logits.
        pretrained: Downloads and restores its published weights. A head for other classes than
            theirs starts afresh.
        **options: The net's own, under the original's argument names.
    """
    if pretrained and isinstance(name, str) and is_hub_model(name):
        describe(name)  # The record of a run need not fit the published weights.
    row = name if isinstance(name, Backbone) else spec(name)
    shape = row.input_shape if input_shape is None else tuple(input_shape)
    _check_options(row, options)
    _check_shape(row, shape)
    if num_classes is not None and num_classes < 0:
        raise UserError(f"num_classes is {num_classes}. Give a count, or 0 for a net with no head.")
    root = layers.Scope(row.scope if scope is None else scope, weight_decay=weight_decay)
    images = keras.Input(shape, name="images")
    with explaining_symbolic_tensor_errors():
        logits = row.apply_until(final_endpoint, root, images, num_classes or 0, **options)
    model = layers.Net(images, (logits, root.end_points), name=layer_name(root.path))
    for weight, path in stable_paths(model) if scope is None else ():
        weight.checkpoint_name = path
    if pretrained:
        _restore(model, row, root.path, shape, options)
    return model


def _restore(
    model: keras.Model, row: Backbone, scope: str, shape: Sequence[Any], options: dict[str, Any]
) -> None:
    checkpoint, _ = open_pretrained(row, (shape[0] or row.image_size, shape[1] or row.image_size))
    ours, theirs = join(scope, ""), join(row.scope, "")
    named = {
        theirs + name.removeprefix(ours) if name.startswith(ours) else name: value
        for name, value in checkpoints.get_model_variables(model).items()
    }
    mismatched = [
        name for name, x in named.items() if checkpoint.shapes.get(name) != tuple(x.shape)
    ]
    heads = row.head_scopes(model, **options) if mismatched else ()
    fresh = tuple(head for head in heads if any(name.startswith(head) for name in mismatched))
    kept = {name: value for name, value in named.items() if not name.startswith(fresh)}
    checkpoints.assign_from_checkpoint(checkpoint, kept)


def _check_options(row: Backbone, options: dict[str, Any]) -> None:
    defaults = row.options
    for option, value in options.items():
        if option not in defaults:
            known = ", ".join(defaults)
            raise UserError(f"{row.name} has no option {option!r}. Its options: {known}")
        check_kind(option, value, defaults[option])
        if isinstance(row, NetSpec) and row.is_built_in:
            check_limit(option, value)


def _check_shape(row: Backbone, shape: tuple[int | None, ...]) -> None:
    if len(shape) != len(row.input_shape):
        raise UserError(
            f"{row.name} takes an input_shape like {row.input_shape}, with no batch axis, "
            f"not {shape}."
        )
    if shape[-1] is None or any(side is not None and side < 1 for side in shape):
        raise UserError(f"input_shape is {shape}. Give the channels, and sizes of at least 1.")
