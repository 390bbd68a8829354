"""Tells from names and shapes which of the registered nets a checkpoint holds."""

import contextlib
import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras

from slimtrain import layers
from slimtrain.errors import UserError
from slimtrain.layers.scope import join
from slimtrain.nets import layouts, registry
from slimtrain.nets.backbone import Backbone
from slimtrain.nets.layouts import AUXILIARY, MARKER, Shapes, scopes_of

# Slots, shadows and quantisation's ranges end otherwise.
_LEARNED = re.compile(r"(weights|kernel|biases|bias|beta|gamma)$")


@dataclasses.dataclass(frozen=True)
class Identity:
    """A net that a checkpoint holds.

    Attributes:
        name: The registered net.
        scope: The root of its variables' names in the checkpoint.
        num_classes: 0 if the checkpoint has no head.
        channels: Those of its images.
        image_size: A size that the shapes call for, where the net's own does not fit them.
        options: What it was built with, beyond the defaults.
        head_scopes: The scopes of its heads, auxiliary ones too, under the net's own root.
        batch_norm_decay: 0 for a net without batch norm.
        unused: Weights under `scope` that the net does not have.
    """

    name: str
    scope: str
    num_classes: int
    channels: int
    image_size: int | None
    options: Mapping[str, Any]
    head_scopes: tuple[str, ...]
    batch_norm_decay: float
    unused: tuple[str, ...]

    @property
    def is_renamed(self) -> bool:
        """Whether the checkpoint has the net under another root scope than the net's own."""
        return self.scope != registry.spec(self.name).scope


def identify(
    shapes: Shapes, name: str | None = None, options: Mapping[str, Any] | None = None
) -> list[Identity]:
    """Returns an `Identity` for each registered net that a checkpoint holds, or an empty list.

    A checkpoint may hold nets under several scopes. Nets that have the same variables in the same
    shapes cannot be told apart, and are all listed.

    Args:
        shapes: The shape of each of its tensors by name, as in `open_checkpoint(path).shapes`.
        name: Looks for this net only.
        options: Options that the net is known to have. Nets that lack one are passed over.
    """
    options = dict(options or {})
    specs = [registry.spec(n) for n in ([name] if name else registry.names())]
    scopes = {part for stored in shapes for part in stored.split("/")}
    # A root scope is a good guess, which spares a look at the others if it explains everything.
    named = [spec for spec in specs if spec.scope.rpartition("/")[2] in scopes]
    found: list[Identity] = []
    for group in (named, [spec for spec in specs if spec not in named]):
        candidates: list[_Candidate] = []
        for spec in group:
            # Options that suit one net may not suit another.
            with contextlib.nullcontext() if name else contextlib.suppress(UserError):
                candidates += _candidates(spec, shapes, options)
        for search in (_Candidate.as_registered, _Candidate.with_other_width):
            found = _best([*found, *filter(None, map(search, candidates))])
            if found and not any(identity.unused for identity in found):
                return found
    return found


def _best(found: list[Identity]) -> list[Identity]:
    """Keeps the nets that leave the fewest weights unused: a shallow net fits a deeper one too."""
    return [
        identity
        for identity in found
        if all(len(identity.unused) <= len(i.unused) for i in found if i.scope == identity.scope)
    ]


def _candidates(spec: Backbone, shapes: Shapes, options: dict[str, Any]) -> Iterator["_Candidate"]:
    """Yields the net under each scope that has its first layers."""
    stem = _stem(spec, spec.channels, options) if options else _usual_stem(spec)
    first, kernel = next(iter(stem.items()))
    for name, shape in shapes.items():
        if not f"/{name}".endswith(f"/{first}") or shape[:-2] != kernel[:-2]:
            continue
        prefix = name.removesuffix(first)
        stored = {n.removeprefix(prefix): s for n, s in shapes.items() if n.startswith(prefix)}
        channels = shape[-2] if len(shape) >= 4 else spec.channels
        if stem.keys() <= stored.keys() and channels:
            own = stem if channels == spec.channels else _stem(spec, channels, options)
            # A dense layer's inputs may follow the image size, which is not known yet.
            fits = all(len(own[n]) == 2 for n in _mismatched(own, stored))
            yield _Candidate(spec, prefix.rstrip("/"), stored, channels, options, fits)


@functools.cache
def _usual_stem(spec: Backbone) -> Shapes:
    return _stem(spec, spec.channels, {})


def _stem(spec: Backbone, channels: int, options: dict[str, Any]) -> Shapes:
    """Returns the shapes of a net's first variables, without the head, which may be absent."""
    if not (stem := _stem_layout(spec, MARKER, channels, **options)):
        raise UserError(f"{spec.name} has no variables, so no checkpoint is of it.")
    first, *others = stem.items()
    return dict([first, *itertools.takewhile(lambda item: MARKER not in item[1], others)])


@dataclasses.dataclass(frozen=True)
class _Candidate:
    """A net that a checkpoint may hold under `scope`. `stored` has the shapes in that scope."""

    spec: Backbone
    scope: str
    stored: Shapes
    channels: int
    options: dict[str, Any]
    stem_fits: bool

    def as_registered(self) -> Identity | None:
        return self._fit(self.options) if self.stem_fits else None

    def with_other_width(self) -> Identity | None:
        """Estimates `depth_multiplier` from the widths, and tries the round values near it."""
        if self.spec.options.get("depth_multiplier") != 1 or "depth_multiplier" in self.options:
            return None
        body = self._layout(0, self.spec.image_size, self.options).shapes
        if not body.keys() <= self.stored.keys() or not _mismatched(body, self.stored):
            return None
        ratio = sum(math.prod(self.stored[n][-1:]) for n in body) / sum(
            math.prod(shape[-1:]) for shape in body.values()
        )
        nearest = round(ratio * 20)
        modes = [{}, {"finegrain_classification_mode": True}]
        attempts = (
            {"depth_multiplier": twentieths / 20} | mode | self.options
            for twentieths in (nearest, nearest - 1, nearest + 1, nearest - 2)
            for mode in modes
            if twentieths > 0 and mode.keys() <= self.spec.options.keys()
        )
        return next(filter(None, map(self._fit, attempts)), None)

    def _layout(self, num_classes: int, size: int, options: dict[str, Any]) -> layouts.Layout:
        return _whole_layout(self.spec, num_classes, size, self.channels, **options)

    def _fit(self, options: dict[str, Any]) -> Identity | None:
        if self.spec.options.get("batch_norm_scale") is False and self._has_gamma:
            options = {"batch_norm_scale": True} | options
        whole = self._layout(MARKER, self.spec.image_size, options)
        marked = [name for name, shape in whole.shapes.items() if MARKER in shape]
        last = next((name for name in reversed(marked) if not AUXILIARY.match(name)), "")
        num_classes = math.prod(self.stored[last][-1:]) if last in self.stored else 0

        def wanted_at(size: int) -> Shapes:
            return _without_auxiliary(self._layout(num_classes, size, options).shapes)

        if num_classes:
            wanted = _with_classes(_without_auxiliary(whole.shapes), num_classes)
        else:
            wanted = wanted_at(self.spec.image_size)
        size = None
        if _mismatched(wanted, self.stored) and not (size := self._size(wanted, wanted_at)):
            return None
        heads = [name for name in whole.shapes if name in marked or name not in wanted]
        others = [name for name in _without_auxiliary(self.stored) if name not in wanted]
        return Identity(
            self.spec.name,
            self.scope,
            num_classes,
            self.channels,
            size,
            options,
            tuple(join(self.spec.scope, scope) for scope in scopes_of(heads, whole.shapes)),
            whole.batch_norm_decay,
            tuple(join(self.scope, name) for name in others if _LEARNED.search(name)),
        )

    @property
    def _has_gamma(self) -> bool:
        return any(name.endswith("/gamma") for name in self.stored)

    def _size(self, wanted: Shapes, wanted_at: Callable[[int], Shapes]) -> int | None:
        """Infers the image size from a dense layer whose inputs grow with the image's area."""
        name, *others = _mismatched(wanted, self.stored)
        stored = self.stored.get(name, ())
        if others or len(stored) != 2 or stored[1:] != wanted[name][1:]:
            return None
        guess = round(self.spec.image_size * math.sqrt(stored[0] / wanted[name][0]))
        for offset in sorted(range(-16, 17), key=abs):
            with contextlib.suppress(UserError):  # The size is too small for the net.
                if not _mismatched(wanted_at(guess + offset), self.stored):
                    return guess + offset
        return None


def _mismatched(wanted: Shapes, stored: Shapes) -> list[str]:
    return [name for name, shape in wanted.items() if stored.get(name) != shape]


def _with_classes(shapes: Shapes, count: int) -> Shapes:
    return {n: tuple(count if d == MARKER else d for d in shape) for n, shape in shapes.items()}


def _without_auxiliary(shapes: Shapes) -> Shapes:
    """Drops the auxiliary head, which may be absent and whose shapes depend on the image size."""
    return {name: shape for name, shape in shapes.items() if not AUXILIARY.match(name)}


def _whole_layout(
    spec: Backbone, num_classes: int, size: int, channels: int, **options: Any
) -> layouts.Layout:
    shape = (*spec.input_shape[:-3], size, size, channels)
    return layouts.measure_layout(
        lambda: registry.build(spec.name, num_classes, input_shape=shape, scope="", **options)
    )


def _stem_layout(spec: Backbone, num_classes: int, channels: int, **options: Any) -> Shapes:
    """The layout up to the first end point, at a small part of the cost of the whole."""

    def build() -> keras.Model:
        images = keras.Input((*spec.input_shape[:-1], channels))
        root = layers.Scope(end_points=_Stopping())
        try:
            x = spec.apply(root, images, num_classes, **options)
        except _Stopped as stop:
            x = stop.args[0]
        return keras.Model(images, x)

    with contextlib.suppress(TypeError, ValueError):
        if shapes := layouts.measure_layout(build).shapes:
            return shapes
    # The net's first end point comes before its first variable, or an option is wrong.
    return _whole_layout(spec, num_classes, spec.image_size, channels, **options).shapes


class _Stopped(Exception):
    pass


class _Stopping(dict[str, layers.Tensor]):
    def __setitem__(self, name: str, x: layers.Tensor) -> None:
        raise _Stopped(x)
