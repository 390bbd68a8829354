"""Puts TensorFlow into the graph mode that old code needs, and reports that code's errors."""

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator

import tensorflow as tf

from slimtrain import internals
from slimtrain.errors import UserError
from slimtrain.process import user_lines

PAGE = "See docs/legacy.md#what-cannot-run."

# TensorFlow keeps the switches below for the whole process.
_switches = threading.RLock()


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


def _from_level(level: int) -> Callable[[logging.LogRecord], bool]:
    return lambda record: record.levelno >= level


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        text = str(getattr(error, "message", error)).strip().partition("\n")[0][:400].rstrip(".")
        if isinstance(error, SyntaxError):
            text += ". If the file is for Python 2, convert it with 2to3"
        elif "tf_keras" in text or "with Keras 3" in text:
            text = "this needs the layers of TensorFlow 1. Import its file with `legacy.load`"
        raise refusal(f"{type(error).__name__}: {text}.", user_lines.from_error(error)) from error
