"""Gives the whole process to one script of TensorFlow 1."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.legacy.code import graph_mode
from slimtrain.legacy.code.importer import Project
from slimtrain.process import user_lines


class _Script(Project):
    """A project that needs no isolation, so its modules have Python's own path and names.

    Pickles, `multiprocessing` and logging's configurations find them by those names.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        """Has Python load the user's files through this project."""
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and (file := spec.origin or "").endswith(".py") and user_lines.is_users(file):
            spec.loader = _Loader(name, file, self.builtins)
        return spec

    def _ordinary(self, name: str, importer: str | None) -> types.ModuleType:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            # Python 2 also looked beside the importing file, within its package.
            caller = next((m for m in self._imported() if m.__file__ == importer), None)
            if not (caller and caller.__package__ and error.name == name.partition(".")[0]):
                raise
            if not importlib.util.find_spec(f".{error.name}", caller.__package__):
                raise
            return importlib.import_module(f".{name}", caller.__package__)

    def _imported(self) -> list[types.ModuleType]:
        modules = list(sys.modules.values())
        return [
            m for m in modules if getattr(m, "__dict__", {}).get("__builtins__") is self.builtins
        ]


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._builtins = builtins

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


def run(argv: Sequence[str], is_verbose: bool = False) -> None:
    """Runs the file `argv[0]` as `__main__`. The process is of no use for other work after it."""
    file = os.path.abspath(argv[0])
    folder = Path(file).resolve().parent
    with graph_mode.whole_process(is_verbose):
        project = _Script([folder])
        sys.argv[:] = argv
        sys.path[: not sys.flags.safe_path] = [str(folder)]
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), project)
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__builtins__=project.builtins, __file__=file)
        try:
            exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))
        except Exception as error:
            _report(error, is_verbose)
            raise SystemExit(1) from None


def _report(error: Exception, is_verbose: bool) -> None:
    """Shows a failure as Python would, and then the user's line and the cure, if there is one."""
    if isinstance(error, UserError):
        log.error("%s", error, exc_info=is_verbose)
        return
    if not is_verbose:
        error.with_traceback(_without_imports(error.__traceback__))
    sys.excepthook(type(error), error, error.__traceback__)
    if graph_mode.cure_for(error):
        log.error("%s", graph_mode.explained(error))


def _without_imports(first: types.TracebackType | None) -> types.TracebackType | None:
    """Returns a traceback without the frames of this module and of the importer."""
    entries, kept = [], None
    while first:
        entries.append(first)
        first = first.tb_next
    for entry in reversed(entries):
        module = entry.tb_frame.f_globals.get("__name__", "")
        if module not in (__name__, Project.__module__) and not module.startswith("importlib"):
            kept = types.TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept
