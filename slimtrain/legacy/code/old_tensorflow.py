"""`tensorflow` as release 1.15 had it, laid over `tf.compat.v1`."""

import importlib
import re
import types
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from slimtrain import internals
from slimtrain.legacy.code import contrib, custom_gradients, graph_mode
from slimtrain.legacy.code.overlays import Absent, Overlay

_SESSION = (
    "starts a session, and here the code only builds the net. Move what runs it under "
    '`if __name__ == "__main__":`, or run the whole file with `slimtrain run`.'
)
_QUEUE = "reads through a queue runner. Take the images from the function's first argument."
# These go by the last part of a name, in whichever of TensorFlow's modules.
_REFUSED = {
    re.compile(r"\w*Session|SessionManager|Supervisor|_evaluate_once"): _SESSION,
    re.compile(
        r"QueueRunner|\w+_queue_runners?|\w*input_producer|(shuffle_)?batch(_join)?"
    ): _QUEUE,
}
# They would change TensorFlow for the whole process, or split a variable that stays whole here.
_IGNORED = re.compile(r"(dis|en)able_\w+|reset_default_graph|set_verbosity|\w+_partitioner")


class _Module(Overlay):
    """Wraps one of TensorFlow's modules, and its submodules on first use."""

    def __init__(self, name: str, real: Any, additions: dict[str, Callable[[], Any]]) -> None:
        super().__init__(name, real)
        self._additions = additions

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            return super().__getattr__(name)
        path = f"{self.__name__}.{name}"
        if add := self._additions.get(path.removeprefix("tensorflow.")):
            value = add()
        elif graph_mode.runs_a_script.is_set():
            value = self._wrapped(name, path)
        elif reasons := [reason for names, reason in _REFUSED.items() if names.fullmatch(name)]:
            value = Absent(f"`{name.lstrip('_')}` {reasons[0]}")
        elif _IGNORED.fullmatch(name):
            value = _do_nothing
        elif name == "RegisterGradient":
            value = custom_gradients.register
        else:
            value = self._wrapped(name, path)
        setattr(self, name, value)
        return value

    def _wrapped(self, name: str, path: str) -> Any:
        value = self._real(name, path)
        is_own = isinstance(value, types.ModuleType) and value.__name__.startswith("tensorflow")
        return _Module(path, value, self._additions) if is_own else value

    def _real(self, name: str, path: str) -> Any:
        """Looks a name up, in the public modules too if a private module no longer has it."""
        is_private = self.__name__.startswith("tensorflow.python")
        if hasattr(self._sources[0], name) and path != "tensorflow.python":
            return getattr(self._sources[0], name)
        try:
            return importlib.import_module(path)
        except ImportError:
            v1 = tf.compat.v1
            homes = (v1, v1.nn, v1.train, v1.graph_util) if is_private else ()
            return getattr(Overlay(self.__name__, *homes), name)


def tensorflow(flags: types.ModuleType, slim: Callable[[str], Any]) -> Overlay:
    """Returns the module that old code gets from `import tensorflow`.

    Args:
        flags: What is to be `tf.app.flags`.
        slim: From the name of a module below `tf_slim`, or "", to that module.
    """
    from slimtrain.legacy.code import old_batch_norm  # It loads TensorFlow's old Keras.

    private = internals.private_module
    norm = {
        "BatchNormalization": old_batch_norm.BatchNormalization,
        "batch_normalization": old_batch_norm.batch_normalization,
    }
    modes = types.SimpleNamespace(TRAIN="train", EVAL="eval", PREDICT="infer")
    additions: dict[str, Callable[[], Any]] = {
        "__version__": lambda: "1.15.5",
        "VERSION": lambda: "1.15.5",
        "compat.v1": lambda: root,
        "compat.v2": lambda: tf,
        "contrib": lambda: contrib.module(root, slim),
        "estimator": lambda: Overlay(
            "estimator",
            Absent(
                "`tf.estimator` is gone. Call its model function from a `Session`, or give its "
                "net to --net_fn."
            ),
            ModeKeys=modes,
            EstimatorSpec=lambda mode, predictions=None, loss=None, train_op=None, **more: (
                types.SimpleNamespace(
                    mode=mode, predictions=predictions, loss=loss, train_op=train_op, **more
                )
            ),
        ),
        "keras": _keras,
        "layers": lambda: Overlay(
            "tensorflow.layers", private("layers.layers"), private("layers.base"), **norm
        ),
        "nn.rnn_cell": lambda: private("keras.layers.legacy_rnn.rnn_cell_impl"),
        "python.layers.normalization": lambda: Overlay("normalization", **norm),
        "python.ops.rnn_cell": lambda: root.nn.rnn_cell,
        "python.ops.variable_scope.variable": lambda: tf.compat.v1.Variable,
        "python.ops.variables.VariableV1": lambda: tf.compat.v1.Variable,
        "python.util.nest.is_sequence": lambda: tf.nest.is_nested,
        "pywrap_tensorflow": lambda: root.python.pywrap_tensorflow,
    } | dict.fromkeys(("app.flags", "flags", "python.platform.flags"), lambda: flags)
    if graph_mode.runs_a_script.is_set():  # The other class ignores `collections`.
        additions["python.ops.variables.Variable"] = lambda: tf.compat.v1.Variable
    root: Overlay = _Module("tensorflow", tf.compat.v1, additions)
    return root


def _keras() -> Overlay:
    """Returns `tf.keras` for old code, from the copy of the old Keras that TensorFlow keeps."""

    def part(name: str, *more: Any) -> Overlay:
        lacking = Absent(f"this part of `tf.keras.{name}` is gone from TensorFlow's old Keras.")
        return Overlay(
            f"tensorflow.keras.{name}", *more, internals.private_module(f"keras.{name}"), lacking
        )

    names = ("activations", "backend", "constraints", "layers", "regularizers")
    initializers = (
        tf.compat.v1.initializers,
        internals.private_module("keras.initializers.initializers_v1"),
    )
    return Overlay(
        "tensorflow.keras",
        Absent("a Keras model needs no tracing. Use it as it is, or as a `nets.KerasBackbone`."),
        initializers=part("initializers", *initializers),
        **{name: part(name) for name in names},
    )


def _do_nothing(*_: Any, **__: Any) -> None:
    return None
