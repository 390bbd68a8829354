"""Puts TensorFlow into the graph mode that old code needs, and reports that code's errors."""

import contextlib
import logging
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from slimtrain import internals
from slimtrain.errors import UserError
from slimtrain.process import user_lines

PAGE = "See docs/legacy.md#what-cannot-run."

# TensorFlow keeps the switches below for the whole process.
_switches = threading.RLock()
# Set once the process belongs to a script, which may then do all that TensorFlow 1 did.
runs_a_script = threading.Event()
# The first that matches an error's type and text gives its cure.
_CURES = {
    r"^(Syntax|Tab|Indentation)Error": "If the file is for Python 2, convert it with 2to3.",
    r"name '(apply|buffer|execfile|file|reload|StandardError)' is not defined"
    r"|no attribute '(has_key|iter(items|keys|values)|maxint|setdefaultencoding)'"
    r"|'(dict_\w+|filter|map|range|zip)' object (is not subs|does not supp|has no att)"
    r"|object of type '(filter|map|zip)' has no len": (
        "That worked in Python 2. Convert the file with 2to3."
    ),
    r"'float' object cannot be interpreted as an integer|slice indices must be integers": (
        "If the file is for Python 2, write `//` for each `/` between integers."
    ),
    r"tf_keras|with Keras 3": (
        "This needs the layers of TensorFlow 1. Import its file with `legacy.load`, or keep it "
        "outside site-packages under `slimtrain run`."
    ),
    r"module 'tensorflow\S*' has no attribute": (
        "Write it as TensorFlow 1.15 had it, with the names of `tf.compat.v1`."
    ),
    r"module '(numpy|scipy|PIL)\S*' has no attribute": (
        "That library has since removed it. Use what took its place."
    ),
    r"Can not convert a (list|tuple) into a Tensor or Operation": (
        "Give a flat list of ops, as in `eval_op=tf.nest.flatten(updates)`."
    ),
    r"Expect x to not have duplicates": 'Old SciPy allowed that. Give `interp1d` kind="linear".',
    r"Could not satisfy explicit device|Cannot assign a device": (
        "Name a device that this machine has, or give the session `allow_soft_placement=True`."
    ),
    r"only supports? (the )?NHWC": "On a CPU, have the script use the data format NHWC.",
}
# Warnings that say only that the API is old, or that slim closes its summary writer twice.
_NOISE = re.compile(r"deprecated|will be removed in|fix your imports|use a closed FileWriter")
# What the thread of a queue raises when its session is closed under it.
_CLOSING = re.compile(
    r"(call|operation) was cancelled|Session has been closed|use a closed Session"
)


class CodeError(UserError):
    """Old code failed. The message opens with the user's line."""


def refusal(reason: str, line: user_lines.Line | None = None) -> CodeError:
    return CodeError(f"{line or user_lines.current()}{reason} {PAGE}")


def new_graph() -> tf.Graph:
    with tf.Graph().as_default() as graph:
        tf.compat.v1.get_variable_scope().set_use_resource(False)
    return graph


@contextlib.contextmanager
def tensorflow_1(graph: tf.Graph) -> Iterator[None]:
    """Within it, ops go to the graph, shapes hold `Dimension`s, and a `cond` makes switches."""
    v1, log = tf.compat.v1, logging.getLogger("tensorflow")
    with _switches, contextlib.ExitStack() as stack:
        if isinstance(tf.TensorShape([1])[0], int):
            v1.disable_v2_tensorshape()
            stack.callback(v1.enable_v2_tensorshape)
        if v1.control_flow_v2_enabled():
            v1.disable_control_flow_v2()
            stack.callback(v1.enable_control_flow_v2)
        stack.enter_context(internals.old_classes())
        # All that it would say is that this API is old.
        log.addFilter(is_an_error := _from_level(logging.ERROR))
        stack.callback(log.removeFilter, is_an_error)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        # A file that parses its own command line gets its defaults.
        stack.callback(setattr, sys, "argv", sys.argv)
        sys.argv = sys.argv[:1]
        with tf.init_scope(), graph.as_default(), _explaining():
            yield


@contextlib.contextmanager
def whole_process(is_verbose: bool) -> Iterator[None]:
    """Makes TensorFlow behave as release 1 did, in every thread and for good."""
    runs_a_script.set()
    if not is_verbose:
        log = logging.getLogger("tensorflow")
        log.addFilter(lambda r: r.levelno != logging.WARNING or not _NOISE.search(r.getMessage()))
        warnings.filterwarnings(
            "ignore", f"(?s).*({_NOISE.pattern})", module="tensorflow|slimtrain"
        )
        _mute_closing_queues()
    tf.compat.v1.disable_v2_behavior()
    tf.compat.v1.Variable.register(
        internals.private_module("ops.resource_variable_ops").ResourceVariable
    )
    _keep_fed_tensors()
    with internals.old_classes():
        yield


def _mute_closing_queues() -> None:
    def is_closing(message: object) -> bool:
        is_a_queue = threading.current_thread().name.startswith("QueueRunnerThread")
        return is_a_queue and bool(_CLOSING.search(str(message)))

    logging.getLogger("tensorflow").addFilter(lambda record: not is_closing(record.getMessage()))
    show = threading.excepthook
    threading.excepthook = lambda failure: is_closing(failure.exc_value) or show(failure)


def _keep_fed_tensors() -> None:
    """Turns off the rewrite that bypasses a fed `Identity`, and so runs what the feed replaced."""
    session = internals.private_module("client.session").BaseSession
    start = session.__init__

    def start_safely(self: Any, target: str = "", graph: Any = None, config: Any = None) -> None:
        safe = tf.compat.v1.ConfigProto()
        rewrites = safe.graph_options.rewrite_options
        rewrites.dependency_optimization = rewrites.OFF
        safe.MergeFrom(config or internals.private_module("eager.context").context().config)
        start(self, target, graph, safe)

    session.__init__ = start_safely


def cure_for(error: BaseException) -> str:
    """Returns what mends an error that the passing of time has caused, or "" for any other."""
    text = f"{type(error).__name__}: {error}"
    return next((cure for signs, cure in _CURES.items() if re.search(signs, text)), "")


def explained(error: BaseException) -> CodeError:
    """Returns an error of old code as the user's line, what went wrong, and any cure."""
    text = str(getattr(error, "message", error)).strip().partition("\n")[0][:400].rstrip(".")
    reason = f"{type(error).__name__}: {text}. {cure_for(error)}".strip()
    return refusal(reason, user_lines.from_error(error))


def _from_level(level: int) -> Callable[[logging.LogRecord], bool]:
    return lambda record: record.levelno >= level


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise explained(error) from error
