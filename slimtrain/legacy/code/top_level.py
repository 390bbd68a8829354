"""Gives a trace the tensors and variables that a file made at import time.

They lie in the project's graph, and each trace has a graph of its own. So they are copied there,
and the modules' globals name the copies while the trace lasts.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from slimtrain.legacy.code.importer import Project

v1 = tf.compat.v1


@contextlib.contextmanager
def copied_into_trace(function: Callable[..., Any]) -> Iterator[None]:
    """Copies the import-time tensors of the function's project into the default graph."""
    project = next(filter(None, map(Project.containing, _referenced_objects(function))), None)
    if not project or not project.graph.get_operations():
        yield
        return
    with project.graph.as_default():
        meta = v1.train.export_meta_graph(clear_devices=True)
    v1.train.import_meta_graph(meta)
    graph = v1.get_default_graph()
    variables = {variable.name: variable for variable in v1.global_variables()}

    def copied(value: Any) -> Any:
        if type(value) in (dict, list, tuple):
            items = value.values() if isinstance(value, dict) else value
            copies = [copied(item) for item in items]
            if all(copy is item for copy, item in zip(copies, items, strict=True)):
                return value
            return (
                dict(zip(value, copies, strict=True))
                if isinstance(value, dict)
                else type(value)(copies)
            )
        if isinstance(value, tf.Variable) and value.graph is project.graph:
            return variables.get(value.name, value)
        if tf.is_symbolic_tensor(value) and value.graph is project.graph:
            return graph.get_tensor_by_name(value.name)
        return value

    with contextlib.ExitStack() as stack:
        for module in project.modules:
            for name, value in list(vars(module).items()):
                if not name.startswith("__") and (copy := copied(value)) is not value:
                    setattr(module, name, copy)
                    stack.callback(setattr, module, name, value)
        yield


def _referenced_objects(function: Callable[..., Any]) -> list[Any]:
    """Returns the function and the objects that it refers to, since it may be a wrapper."""
    while isinstance(function, functools.partial):
        function = function.func
    if not inspect.isfunction(function):
        return [function]
    named = inspect.getclosurevars(function)
    return [function, *named.nonlocals.values(), *named.globals.values()]
