"""The parts of `tf.contrib` that nets and their scripts use. Most live on in `tf_slim`."""

import contextlib
import importlib
import types
from collections.abc import Callable, Mapping
from typing import Any, Self

import tensorflow as tf

from slimtrain.legacy.code import graph_mode
from slimtrain.legacy.code.overlays import Absent, Overlay

# A package of contrib kept its code in `<name>/python/<kind>/<file>`, and gave it all at its top.
_INNER = {
    "framework": ("ops", "variables", "checkpoint_utils"),
    "image": ("ops", "image_ops"),
    "metrics": ("ops",),
    "rnn": ("ops", "core_rnn_cell", "rnn_cell"),
}
# slim's and DeepLab's scripts all import this, and seldom use it.
_QUANTIZE = Absent(
    "`tf.contrib.quantize` is gone. Run without it, or give the same flags to slimtrain's own "
    "programs, which quantise."
)


class _Package(Overlay):
    """A package of `contrib` whose names are resolved lazily, so `tf_slim` loads only if used."""

    def __init__(self, name: str, /, *sources: Any, **makers: Callable[[], Any]) -> None:
        super().__init__(f"tensorflow.contrib.{name}".rstrip("."), *sources)
        self._makers = makers

    def __getattr__(self, name: str) -> Any:
        if name in self._makers:
            setattr(self, name, self._makers[name]())
            return vars(self)[name]
        own = self.__name__.rpartition(".")[2]
        if name in ("python", own, *_INNER.get(own, ())):
            return self
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__"):
                raise
        path = f"tf.{self.__name__.partition('.')[2]}.{name}"
        return Absent(
            f"`{path}` is not among the parts of `contrib` that live on. Write it in `tf` ops."
        )

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._makers})


def module(root: Any, slim: Callable[[str], Any]) -> Overlay:
    """Returns `tf.contrib` for the old `tensorflow` in `root`. `slim` gives tf_slim's modules."""

    def slim_package() -> _Package:
        layers = slim("layers.layers")
        return _Package(
            "slim",
            slim(""),
            slim("layers"),
            layers,
            nets=lambda: slim("nets"),
            layers=lambda: layers,
            metrics=metrics,
        )

    def metrics() -> _Package:
        more = Overlay("", confusion_matrix=root.confusion_matrix, set_ops=root.sets)
        return _Package("metrics", slim("metrics"), more)

    def framework() -> _Package:
        smart = root.python.framework.smart_cond
        names = {
            "nest": tf.nest,
            "get_name_scope": lambda: root.get_default_graph().get_name_scope(),
        }
        kept = ["argsort", "assert_same_float_dtype", "is_tensor", "sort"]
        train_names = ["init_from_checkpoint", "list_variables", "load_checkpoint", "load_variable"]
        names |= {name: getattr(root, name) for name in kept}
        names |= {name: getattr(root.train, name) for name in train_names}
        names |= {"deprecated": root.python.util.deprecation.deprecated}
        return _Package(
            "framework", Overlay("", **names), slim("ops.arg_scope"), slim("ops.variables"), smart
        )

    def rnn() -> _Package:
        names = {
            name: getattr(root.nn, name) for name in ("static_rnn", "static_bidirectional_rnn")
        }
        more = Overlay("", stack_bidirectional_dynamic_rnn=_stacked_rnn, **names)
        return _Package("rnn", root.nn.rnn_cell, more)

    image = Overlay("", rotate=_rotate, transform=_transform, translate=_translate)
    return _Package(
        "",
        data=lambda: _Package("data", root.data.experimental, root.data),
        distributions=lambda: _Package("distributions", root.distributions),
        framework=framework,
        image=lambda: _Package("image", image),
        keras=lambda: root.keras,
        layers=lambda: _Package("layers", slim("layers"), slim("layers.layers")),
        losses=lambda: _Package("losses", slim("losses")),
        metrics=metrics,
        quantize=lambda: _Package("quantize", _QUANTIZE),
        rnn=rnn,
        slim=slim_package,
        tensorboard=lambda: _Package("tensorboard", plugins=_plugins),
        tfprof=lambda: _Package(
            "tfprof", ProfileContext=lambda: _profile_context, model_analyzer=_model_analyzer
        ),
        training=lambda: _Package(
            "training",
            slim("training.training"),
            slim("training.evaluation"),
            HParams=lambda: HParams,
        ),
    )


def _plugins() -> Overlay:
    return Overlay("plugins", projector=importlib.import_module("tensorboard.plugins.projector"))


def _profile_context(*_: Any, enabled: bool = True, **__: Any) -> contextlib.nullcontext[None]:
    if enabled:
        raise graph_mode.refusal("`tfprof.ProfileContext` is gone. Run without the profile.")
    return contextlib.nullcontext()


def _model_analyzer() -> Overlay:
    """Returns `tfprof.model_analyzer`, by which DeepLab counts its parameters and operations."""
    profiler = tf.compat.v1.profiler

    def print_model_analysis(
        graph: tf.Graph,
        *args: Any,
        tfprof_cmd: str = "scope",
        tfprof_options: Any = None,
        **more: Any,
    ) -> Any:
        return profiler.profile(
            graph, *args, cmd=tfprof_cmd, options=tfprof_options or parameters, **more
        )

    parameters = profiler.ProfileOptionBuilder.trainable_variables_parameter()
    return Overlay(
        "model_analyzer",
        print_model_analysis=print_model_analysis,
        TRAINABLE_VARS_PARAMS_STAT_OPTIONS=parameters,
        FLOAT_OPS_OPTIONS=profiler.ProfileOptionBuilder.float_operation(),
    )


def _stacked_rnn(
    cells_fw: Any,
    cells_bw: Any,
    inputs: tf.Tensor,
    initial_states_fw: Any = None,
    initial_states_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: str | None = None,
    **options: Any,
) -> tuple[tf.Tensor, Any, Any]:
    """Implements `stack_bidirectional_dynamic_rnn`, which text recognition nets use."""
    v1, states, none = tf.compat.v1, [], [None] * len(cells_fw)
    layers = zip(
        cells_fw, cells_bw, initial_states_fw or none, initial_states_bw or none, strict=True
    )
    with v1.variable_scope(scope or "stack_bidirectional_rnn"):
        for number, (forward, backward, *starts) in enumerate(layers):
            with v1.variable_scope(f"cell_{number}"):
                outputs, last = v1.nn.bidirectional_dynamic_rnn(
                    forward, backward, inputs, sequence_length, *starts, dtype, **options
                )
                inputs = tf.concat(outputs, 2)
            states.append(last)
    forwards, backwards = zip(*states, strict=True)
    return inputs, forwards, backwards


class HParams(types.SimpleNamespace):
    """Named settings, as NASNet's configurations hold them."""

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def add_hparam(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def set_hparam(self, name: str, value: Any) -> None:
        if name not in self:
            raise KeyError(name)
        setattr(self, name, value)

    def override_from_dict(self, values: Mapping[str, Any]) -> Self:
        for name, value in values.items():
            self.set_hparam(name, value)
        return self

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)

    def values(self) -> dict[str, Any]:
        return dict(vars(self))


def _transform(
    images: Any,
    transforms: Any,
    interpolation: str = "NEAREST",
    output_shape: Any = None,
    name: str | None = None,
) -> tf.Tensor:
    """Implements `contrib.image.transform`, a projective transform of eight numbers an image."""
    images = tf.convert_to_tensor(images)
    added = {2: [0, 3], 3: [0], 4: []}[images.shape.rank]
    batch = images
    for axis in added:
        batch = tf.expand_dims(batch, axis)
    moved = tf.raw_ops.ImageProjectiveTransformV3(
        images=batch,
        transforms=tf.reshape(tf.cast(transforms, tf.float32), [-1, 8]),
        output_shape=tf.shape(batch)[1:3] if output_shape is None else output_shape,
        fill_value=0.0,
        interpolation=interpolation.upper(),
        name=name,
    )
    moved = tf.squeeze(moved, added) if added else moved
    return tf.ensure_shape(moved, images.shape) if output_shape is None else moved


def _translate(
    images: Any, translations: Any, interpolation: str = "NEAREST", name: str | None = None
) -> tf.Tensor:
    right, down = tf.unstack(tf.reshape(tf.cast(translations, tf.float32), [-1, 2]), axis=1)
    return _affine(images, tf.zeros_like(right), -right, -down, interpolation, name)


def _rotate(
    images: Any, angles: Any, interpolation: str = "NEAREST", name: str | None = None
) -> tf.Tensor:
    """Rotates images counterclockwise about their centre."""
    images, angles = tf.convert_to_tensor(images), tf.reshape(tf.cast(angles, tf.float32), [-1])
    first = int(images.shape.rank == 4)
    y, x = tf.unstack(tf.cast(tf.shape(images)[first : first + 2] - 1, tf.float32) / 2, 2)
    cos, sin = tf.cos(angles), tf.sin(angles)
    return _affine(
        images, angles, x - cos * x + sin * y, y - sin * x - cos * y, interpolation, name
    )


def _affine(
    images: Any, angles: Any, x: Any, y: Any, interpolation: str, name: str | None
) -> tf.Tensor:
    cos, sin, zeros = tf.cos(angles), tf.sin(angles), tf.zeros_like(angles)
    return _transform(
        images, tf.stack([cos, -sin, x, sin, cos, y, zeros, zeros], 1), interpolation, name=name
    )
