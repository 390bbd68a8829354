"""A fork of research/slim: the nets, the preprocessing and the datasets of its three factories."""

import ast
import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from slimtrain import errors
from slimtrain.errors import UserError
from slimtrain.legacy.code import graph_mode
from slimtrain.legacy.code.graph_mode import CodeError
from slimtrain.legacy.code.importer import Project
from slimtrain.legacy.code.tracing import NetFunction, Trace
from slimtrain.legacy.code_backbone import CodeBackbone, declared_by
from slimtrain.legacy.graphs.draws import Seed

_FACTORIES = {
    "get_network_fn": ("nets", "nets_factory"),
    "get_preprocessing": ("preprocessing", "preprocessing_factory"),
    "get_dataset": ("datasets", "dataset_factory"),
}
# What slim's own scripts call the functions that the first two return.
_NET, _PREPROCESSING = "network_fn", "image_preprocessing_fn"
# These define the fork's flags, and show where each goes. A later one's defaults win.
_SCRIPTS = ("export_inference_graph.py", "eval_image_classifier.py", "train_image_classifier.py")


class Fork:
    """A fork's folder. A factory is imported when it is first asked for.

    Args:
        folder: Holds `nets/`, `preprocessing/` and `datasets/`, or some of them.
        flags: Values for the flags that it has added.

    Attributes:
        defaults: For each of its scripts, those of the flags that it defines.
    """

    def __init__(self, folder: str, flags: Mapping[str, Any]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        if not any(map(self._has, _FACTORIES)):
            raise UserError(
                f"{folder} has no nets/nets_factory.py. Set --slim_dir to the folder that has the "
                "fork's train_image_classifier.py."
            )
        self.project = Project([self.folder], flags)
        self.defaults: dict[str, dict[str, Any]] = {}
        self._calls: dict[str, ast.Call] = {}
        for script in (self.folder / name for name in _SCRIPTS):
            if script.is_file():
                self._read(script)

    @property
    def net_names(self) -> list[str]:
        factory = self._factory("get_network_fn")
        return list(getattr(factory, "networks_map", ()))

    def backbone(self, name: str) -> CodeBackbone:
        """Returns one of its nets."""

        def configured(
            num_classes: int, weight_decay: float, options: Mapping[str, Any]
        ) -> NetFunction:
            factory = self._factory("get_network_fn")

            def net(images: tf.Tensor, is_training: bool) -> Any:
                usual = {
                    "num_classes": num_classes,
                    "weight_decay": weight_decay,
                    "is_training": is_training,
                }
                network_fn = self._call(factory.get_network_fn, name, **usual)
                return network_fn(images, **self._keywords(_NET) | dict(options))

            return net

        with graph_mode.tensorflow_1(graph_mode.new_graph()):
            function = self._call(
                self._factory("get_network_fn").get_network_fn, name, num_classes=2
            )
        size = getattr(function, "default_image_size", 0)
        return CodeBackbone(name=name, image_size=size, function=function, configured=configured)

    def has_preprocessing(self, name: str) -> bool:
        if factory := self._factory("get_preprocessing"):
            with contextlib.suppress(CodeError), graph_mode.tensorflow_1(graph_mode.new_graph()):
                return bool(self._call(factory.get_preprocessing, name))
        return False

    def preprocessing(
        self, name: str, is_training: bool, use_grayscale: bool
    ) -> Callable[..., tf.Tensor]:
        """Returns a function like those of `preprocessing.get_preprocessing`."""
        get = self._factory("get_preprocessing").get_preprocessing
        grey = declared_by(get, {"use_grayscale": use_grayscale})

        @functools.cache
        def traced(spec: tf.TensorSpec, height: int, width: int) -> Trace:
            def prepared(image: tf.Tensor, _: bool) -> tf.Tensor:
                function = self._call(get, name, is_training=is_training, **grey)
                # The fork knows whether its function takes one channel, so it is given three.
                if image.shape[-1] == 1 and grey.get("use_grayscale"):
                    function = self._call(get, name, is_training=is_training, use_grayscale=False)
                image = function(image, height, width, **self._keywords(_PREPROCESSING))
                is_coloured = use_grayscale and image.shape[-1] == 3
                return tf.image.rgb_to_grayscale(image) if is_coloured else image

            return Trace.record(prepared, spec, is_training)

        def preprocess(image: tf.Tensor, height: int, width: int, *, seed: tf.Tensor) -> tf.Tensor:
            image = tf.convert_to_tensor(image)
            trace = traced(tf.TensorSpec(image.shape, image.dtype), height, width)
            mixed = tf.random.fold_in(tf.cast(seed, tf.int64), tf.constant(0, tf.int64))
            result, shape = (
                trace.run(image, Seed(mixed, mixed[1])),
                [height, width, 1 if use_grayscale else 3],
            )
            if not result.shape.is_compatible_with(shape):
                raise UserError(
                    f"the fork's preprocessing {name} gives images of shape {result.shape}, and "
                    f"the net is to take {shape}. Give that size, or another --preprocessing_name."
                )
            return tf.ensure_shape(tf.cast(result, tf.float32), shape)

        return preprocess

    def has_dataset(self, name: str | None) -> bool:
        return name in getattr(self._factory("get_dataset"), "datasets_map", ())

    def dataset(self, name: str, split: str, directory: str) -> Any:
        """Returns slim's `Dataset`. Call it within `graph_mode.tensorflow_1`."""
        return self._call(self._factory("get_dataset").get_dataset, name, split, directory)

    def check_flags(self, names: Collection[str], usual: Collection[str]) -> None:
        """Refuses flags that it lacks or that only its scripts read. `usual` names our own."""
        flags, passed = (
            self.project.flags,
            {f for c in self._calls.values() for f in _flags_in(c).values()},
        )
        if set(names) <= passed:
            return
        for function in _FACTORIES:
            self._factory(function)
        code = "".join(Path(file).read_text(errors="replace") for file in self.project.files)
        for name in (name if name in flags else name.removeprefix("no") for name in names):
            if name not in flags:
                raise errors.unknown("flag", name, [*flags, *usual])
            is_read = name in passed or re.search(rf"FLAGS\.{re.escape(name)}\b", code)
            if not is_read and flags[name].value != flags[name].default:
                raise UserError(
                    f"--{name} reaches none of the fork's factories: only its own scripts read it, "
                    "and those do not run. Leave it out."
                )

    def _has(self, function: str) -> bool:
        return self.folder.joinpath(*_FACTORIES[function]).with_suffix(".py").is_file()

    def _factory(self, function: str) -> Any:
        if not self._has(function):
            return None
        with graph_mode.tensorflow_1(self.project.graph):
            return self.project.own(_FACTORIES[function], self.folder)

    def _read(self, script: Path) -> None:
        """Defines a script's flags and notes its calls of the factories, without running it."""
        with graph_mode.tensorflow_1(self.project.graph):
            tree = ast.parse(script.read_bytes(), script)
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            name = ast.unparse(call.func).rpartition(".")[2]
            if name in (*_FACTORIES, _NET, _PREPROCESSING):
                self._calls[name] = call
            elif name.startswith("DEFINE_"):
                self._define(name, call, self.defaults.setdefault(script.name, {}))

    def _define(self, function: str, call: ast.Call, defaults: dict[str, Any]) -> None:
        try:
            arguments = [ast.literal_eval(argument) for argument in call.args]
            keywords = {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
        except ValueError:
            return  # Only running the script would give an argument.
        getattr(self.project.flags.as_module(), function)(*arguments, **keywords)
        if len(arguments) > 1:
            defaults[arguments[0]] = arguments[1]

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls a factory, with the fork's own flags where its script passes them."""
        names = list(inspect.signature(function).parameters)
        call = self._calls.get(function.__name__)
        passed = _flags_in(call).items() if call else ()
        own = {names[key] if isinstance(key, int) else key: flag for key, flag in passed}
        values = {k: self._value_of(flag) for k, flag in own.items() if k not in names[: len(args)]}
        return function(*args, **values | kwargs)

    def _keywords(self, function: str) -> dict[str, Any]:
        passed = _flags_in(self._calls[function]).items() if function in self._calls else ()
        return {key: self._value_of(flag) for key, flag in passed if isinstance(key, str)}

    def _value_of(self, flag: str) -> Any:
        return getattr(self.project.flags, flag)


def _flags_in(call: ast.Call) -> dict[int | str, str]:
    """Returns the name of each flag that is an argument, by that argument's place or keyword."""
    arguments: dict[int | str, ast.expr] = dict(enumerate(call.args))
    arguments |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    texts = {key: ast.unparse(argument) for key, argument in arguments.items()}
    return {
        k: text.removeprefix("FLAGS.")
        for k, text in texts.items()
        if re.fullmatch(r"FLAGS\.\w+", text)
    }
