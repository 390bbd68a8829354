"""A fork of research/slim: the nets, the preprocessing and the datasets of its three factories."""

import ast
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
from slimtrain.legacy.fork_scripts import Argument, Arguments, NotCarriedError, Script, UnknownError
from slimtrain.legacy.graphs.draws import Seed
from slimtrain.process.user_lines import Line

_FACTORIES = {
    "get_network_fn": ("nets", "nets_factory"),
    "get_preprocessing": ("preprocessing", "preprocessing_factory"),
    "get_dataset": ("datasets", "dataset_factory"),
}
# What slim's own scripts call the functions that the first two return.
_NET, _PREPROCESSING = "network_fn", "image_preprocessing_fn"
_MAKERS = {_NET: "get_network_fn", _PREPROCESSING: "get_preprocessing"}
# The arguments that slimtrain has values of its own for.
_OURS = ("is_training", "num_classes", "reuse", "split_name", "weight_decay")
# These define the fork's flags, and show where each goes. A later one's defaults win.
_SCRIPTS = ("export_inference_graph.py", "eval_image_classifier.py", "train_image_classifier.py")


class Fork:
    """A fork's folder. A factory is imported when it is first asked for.

    Args:
        folder: Holds `nets/`, `preprocessing/` and `datasets/`, or some of them.
        flags: Values for the flags that it has added.

    Attributes:
        scripts: Those that it has of slim's three, by file name.
        given: The values of `flags`, under the names by which its code reads them.
    """

    def __init__(self, folder: str, flags: Mapping[str, Any]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        if not any(map(self._has, _FACTORIES)):
            raise UserError(
                f"{folder} has no nets/nets_factory.py. Set --slim_dir to the folder that has the "
                "fork's train_image_classifier.py."
            )
        paths = [path for name in _SCRIPTS if (path := self.folder / name).is_file()]
        with graph_mode.tensorflow_1(graph_mode.new_graph()):
            self.scripts = {path.name: Script(path) for path in paths}
            spellings = {k: x for s in self.scripts.values() for k, x in s.spellings.items()}
            self.given: dict[str, Any] = {}
            for spelling, value in flags.items():
                name, switch = spellings.get(spelling, (spelling, None))
                self.given[name] = switch if value is True and switch is not None else value
            self.project = Project([self.folder], self.given)
            for script in self.scripts.values():
                script.define_flags(self.project.flags.as_module())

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
                return self._call_result(network_fn, _NET, is_training, images, **options)

            return net

        with graph_mode.tensorflow_1(graph_mode.new_graph()):
            function = self._call(
                self._factory("get_network_fn").get_network_fn, name, num_classes=2
            )
        size = getattr(function, "default_image_size", 0)
        return CodeBackbone(name=name, image_size=size, function=function, configured=configured)

    def has_preprocessing(self, name: str) -> bool:
        if factory := self._factory("get_preprocessing"):
            try:
                with graph_mode.tensorflow_1(graph_mode.new_graph()):
                    return bool(self._call(factory.get_preprocessing, name))
            except NotCarriedError:
                raise
            except CodeError:
                pass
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
                image = self._call_result(
                    function, _PREPROCESSING, is_training, image, height, width
                )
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

    def line_of_dataset(self, name: str) -> Line:
        """Returns where one of its datasets is defined."""
        factory = self._factory("get_dataset")
        code = getattr(factory.datasets_map[name], "get_split", factory.get_dataset).__code__
        return Line(code.co_filename, code.co_firstlineno)

    def dataset(self, name: str, split: str, directory: str) -> Any:
        """Returns slim's `Dataset`. Call it within `graph_mode.tensorflow_1`."""
        return self._call(self._factory("get_dataset").get_dataset, name, split, directory)

    def check_flags(self, names: Collection[str], usual: Collection[str]) -> None:
        """Refuses flags that it lacks or that only its scripts read. `usual` names our own."""
        flags, functions = self.project.flags, (*_FACTORIES, *_MAKERS)
        calls = (c for s in self.scripts.values() for f in functions for c in _calls_in(s, f))
        passed = {name for call in calls for x in call.values() for name in x.flags or ()}
        passed |= {*usual}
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
                    "and those do not run here. Leave it out, or use `slimtrain run`."
                )

    def _has(self, function: str) -> bool:
        return self.folder.joinpath(*_FACTORIES[function]).with_suffix(".py").is_file()

    def _factory(self, function: str) -> Any:
        if not self._has(function):
            return None
        with graph_mode.tensorflow_1(self.project.graph):
            return self.project.own(_FACTORIES[function], self.folder)

    def _arguments(self, function: str, is_training: bool) -> Arguments:
        """Returns what its scripts pass to a factory, or to a function that one has returned."""
        trainer, *others = (self._passed(name, function) for name in reversed(_SCRIPTS))
        own = next(filter(None, others), {})
        if is_training or not own:
            return trainer or {k: x for k, x in own.items() if k != "is_training"}
        # An evaluator that leaves out an argument of the net has been forgotten.
        return trainer | own if function in ("get_network_fn", _NET) else own

    def _passed(self, script_name: str, function: str) -> Arguments:
        """Returns the arguments of a script's call. A trainer may make another, to validate."""
        if not (script := self.scripts.get(script_name)):
            return {}
        calls = _calls_in(script, function)
        if script_name == _SCRIPTS[-1]:
            calls = [call for call in calls if not _is_for_inference(call)] or calls
        first, *others = calls or [{}]
        if function in _FACTORIES:
            for call in others:
                for key in (first.keys() | call.keys()) - {0, 1, 2, *_OURS}:
                    texts = {ast.unparse(c[key].node) if key in c else "" for c in (first, call)}
                    if len(texts) > 1:
                        raise (call | first)[key].refusal(f"its calls of {function} differ here")
        return first

    def _call(self, factory: Callable[..., Any], *args: Any, **ours: Any) -> Any:
        """Calls a factory, with the flags and the constants that the fork's script passes to it."""
        is_training = ours.get("is_training", factory.__name__ == "get_dataset")
        names = list(inspect.signature(factory).parameters)
        passed = self._arguments(factory.__name__, is_training).items()
        own = {names[key] if key in range(len(names)) else key: x for key, x in passed}  # type: ignore[index]
        # A trainer may fix these two, as for a net whose batch norm is frozen.
        for name in ("is_training", "weight_decay") if is_training else ():
            if name in ours and name in own and own[name].flags not in (None, {name}):
                ours[name] = self._value_of(own[name])
        return factory(*args, **self._keywords(own, [*names[: len(args)], *ours]) | ours)

    def _call_result(
        self, function: Callable[..., Any], role: str, is_training: bool, *args: Any, **ours: Any
    ) -> Any:
        """Calls the net or the preprocessing that a factory has returned, as the script does."""
        passed, places = self._arguments(role, is_training), dict(enumerate(args))
        for place, argument in passed.items():
            if isinstance(place, int) and (place not in places or argument.flags == set()):
                places[place] = self._value_of(argument)
        return function(*places.values(), **self._keywords(passed, ours) | ours)

    def _keywords(self, passed: Arguments, ours: Collection[str]) -> dict[str, Any]:
        skipped = {*ours, "reuse"}
        values = {
            key: self._value_of(argument)
            for key, argument in passed.items()
            if isinstance(key, str) and key not in skipped
        }
        return {k: x for k, x in values.pop("**", {}).items() if k not in skipped} | values

    def _value_of(self, argument: Argument) -> Any:
        flags = self.project.flags
        for name in argument.flags or ():
            value = getattr(flags, name, None)
            if value is None and name in argument.script.unknown:
                raise argument.refusal(f"--{name} is not given, and its default is computed")
            if value is UnknownError:
                raise argument.refusal(f"a function of the script parses --{name}")
        return argument.value(flags)


def _calls_in(script: Script, function: str) -> list[Arguments]:
    """Finds the calls of a factory's result too, whatever the script has named that."""
    names = {function, *(script.results_of(_MAKERS[function]) if function in _MAKERS else ())}
    return [call for name in sorted(names) for call in script.calls_of(name)]


def _is_for_inference(call: Arguments) -> bool:
    return "is_training" in call and ast.unparse(call["is_training"].node) == "False"
