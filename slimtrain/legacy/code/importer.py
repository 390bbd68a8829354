"""Imports a folder of old code in isolation from all other modules.

Its files get an `__import__` of their own. That gives them TensorFlow 1, and their neighbours under
names that no other `nets` or `datasets` in the process can clash with.
"""

import ast
import builtins
import functools
import importlib
import importlib.machinery
import importlib.util
import itertools
import linecache
import os
import stat
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import absl
import tensorflow as tf

from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.legacy.code import graph_mode, old_tensorflow, overlays
from slimtrain.legacy.code.overlays import Absent, Overlay
from slimtrain.process import user_lines
from slimtrain.storage import files

_PYTHON_2 = {
    "basestring": str,
    "cmp": lambda a, b: (a > b) - (a < b),
    "long": int,
    "raw_input": input,
    "reduce": functools.reduce,
    "unichr": chr,
    "unicode": str,
    "xrange": range,
}
_RENAMED_SINCE_PYTHON_2 = {"ConfigParser": "configparser", "Queue": "queue", "cPickle": "pickle"}
# How far above a file its project's root is looked for.
_LEVELS = 3
_numbers = itertools.count(1)
_projects: dict[str, "Project"] = {}


def load(
    path: files.Path, *, folders: Sequence[files.Path] = (), flags: Mapping[str, Any] | None = None
) -> types.ModuleType:
    """Imports a file of TensorFlow 1 code, with its folder on the path, and returns the module.

    The file and its neighbours see TensorFlow 1.15 with `contrib.slim`, and the NumPy of its time.
    Nothing changes for other code. Each call reads the files anew.

    Args:
        path: A Python file.
        folders: Further ones in which to look for what it imports, such as research/slim.
        flags: Values for its `tf.app.flags`, by name. The others have their defaults.

    Raises:
        UserError: The code fails, or does what cannot run here. The message has its file and line.
    """
    file = Path(path).expanduser().absolute()
    if not (file.is_file() and file.suffix == ".py"):
        raise UserError(f"{path} is no Python file. Check the path.")
    packages = list(itertools.takewhile(_is_package, file.parents))
    root = file.parents[len(packages)]
    project = Project(
        [file.parent, root], flags, [Path(f).expanduser().absolute() for f in folders]
    )
    with graph_mode.tensorflow_1(project.graph):
        return project.own(file.relative_to(root).with_suffix("").parts, root)


class Project:
    """Some folders of old code, and the modules that have been imported from them.

    Attributes:
        name: The package under which `sys.modules` holds them.
        graph: Holds the ops that their top level makes.
        flags: Their `tf.app.flags`, unless they are a script's, which has absl's.
        builtins: What their code has as `__builtins__`.
    """

    def __init__(
        self,
        folders: Sequence[Path],
        flags: Mapping[str, Any] | None = None,
        further: Sequence[Path] = (),
    ) -> None:
        importlib.invalidate_caches()
        self.name = f"slimtrain_legacy_{next(_numbers)}"
        self.graph, self.flags = graph_mode.new_graph(), overlays.Flags(flags or {})
        self._folder = folders[0]
        self._sys = Overlay("sys", sys, path=list(map(str, dict.fromkeys([*folders, *further]))))
        self.builtins = vars(builtins) | _PYTHON_2 | {"__import__": self._import}
        is_script = graph_mode.runs_a_script.is_set()
        flag_module = tf.compat.v1.flags if is_script else self.flags.as_module()
        self._overlays: dict[str, Any] = overlays.python_and_numpy_overlays() | {
            "importlib": Overlay("importlib", importlib, import_module=self.import_module),
            "tensorflow": old_tensorflow.tensorflow(flag_module, import_slim),
        }
        if not is_script:
            self._overlays["absl"] = Overlay("absl", absl, flags=flag_module)
            self._overlays["sys"] = self._sys
        sys.modules[self.name] = types.ModuleType(self.name)
        sys.modules[self.name].__path__ = []
        _projects[self.name] = self

    @staticmethod
    def containing(thing: Any) -> "Project | None":
        """Returns the project that a module, a function, a class or an instance comes from."""
        name = (
            thing.__name__
            if isinstance(thing, types.ModuleType)
            else getattr(thing, "__module__", "")
        )
        return _projects.get(str(name).partition(".")[0])

    @property
    def modules(self) -> list[types.ModuleType]:
        return [m for name, m in list(sys.modules.items()) if name.startswith(f"{self.name}.")]

    @property
    def files(self) -> list[str]:
        return [file for module in self.modules if (file := vars(module).get("__file__"))]

    def import_module(self, name: str, package: str | None = None) -> Any:
        """Returns a module as the project's code would get it."""
        return self._module(importlib.util.resolve_name(name, package), None)

    def own(self, parts: Sequence[str], folder: Path | str | None = None) -> types.ModuleType:
        """Returns one of its modules. The first of the name's parts lies in `folder`."""
        module = sys.modules[self.name]
        for depth, part in enumerate(parts):
            name = f"{module.__name__}.{part}"
            if name not in sys.modules:
                inner = getattr(module, "__path__", []) if depth else [str(folder or self._folder)]
                if not (spec := _spec(part, inner)):
                    missing = ".".join(parts[: depth + 1])
                    raise ModuleNotFoundError(f"No module named {missing!r}", name=missing)
                setattr(module, part, self._executed(name, spec))
            module = sys.modules[name]
        return module

    def _executed(self, name: str, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        if spec.origin and not spec.origin.endswith(".py"):
            assert spec.loader
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
        module = sys.modules[name] = types.ModuleType(name)
        folders = spec.submodule_search_locations
        module.__package__ = name.rpartition(".")[0] if folders is None else name
        if folders is not None:
            module.__path__ = list(folders)
        if spec.origin:
            vars(module).update(__builtins__=self.builtins, __file__=spec.origin)
            try:
                code = importlib.machinery.SourceFileLoader(name, spec.origin).get_code(name)
                exec(code or "", vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return module

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        importer = globals or {}
        whole = importlib.util.resolve_name("." * level + name, importer.get("__package__"))
        try:
            module = self._module(whole, importer.get("__file__"))
        except ImportError as error:
            module = _absent(error)
            with_top = self._is_importable(name.partition(".")[0], importer.get("__file__"))
            if fromlist or not with_top:
                return module
        if not fromlist:
            return self._module(whole.partition(".")[0], importer.get("__file__"))
        starred = getattr(module, "__all__", ()) if "*" in fromlist else ()
        lacking = {}
        for item in (item for item in (*fromlist, *starred) if item != "*"):
            try:
                self._member(module, item)
            except ImportError as error:
                lacking[item] = _absent(error)
        return Overlay(whole, module, **lacking) if lacking else module

    def _is_importable(self, top: str, importer: str | None) -> bool:
        try:
            return bool(self._module(top, importer))
        except ImportError:
            return False

    def _module(self, name: str, importer: str | None) -> Any:
        top, *rest = name.split(".")
        if top in _projects:
            return _projects[top].own(rest, importer and os.path.dirname(importer))
        if top == "tf_slim":
            return import_slim(".".join(rest))
        if top == "keras":
            return self._module(f"tensorflow.{name}", importer)
        if top in self._overlays:
            return functools.reduce(self._submodule, rest, self._overlays[top])
        return self._ordinary(_RENAMED_SINCE_PYTHON_2.get(name, name), importer)

    def _ordinary(self, name: str, importer: str | None) -> types.ModuleType:
        """Returns one of the project's own modules, or else an installed one."""
        top, *_ = parts = name.split(".")
        if f"{self.name}.{top}" in sys.modules:
            return self.own(parts)
        for folder in self._folders(top, importer):
            if (spec := _spec(top, [folder])) and _has_code(spec):
                return self.own(parts, folder)
        return importlib.import_module(name)

    def _folders(self, top: str, importer: str | None) -> Iterator[str]:
        """Yields where to look for a module. Only the path itself can hide an installed one."""
        if top == "slimtrain" or (top in sys.stdlib_module_names and top in sys.modules):
            return
        for entry in self._sys.path:
            # A script's `sys.path.append("..")` counts on being run from its own folder.
            yield from map(os.path.abspath, (self._folder / entry, entry))
        installed = [entry for entry in sys.path if not user_lines.is_users(entry)]
        if top in sys.stdlib_module_names or _spec(top, installed):
            return
        if importer:
            yield os.path.dirname(importer)  # As Python 2 did within a package.
        yield from map(str, itertools.takewhile(_is_private, self._folder.parents[:_LEVELS]))
        if top not in sys.modules:
            yield from filter(user_lines.is_users, map(os.path.abspath, sys.path))

    def _submodule(self, module: Any, name: str) -> Any:
        member = self._member(module, name)
        # Under `contrib`, a file's name is often also that of its function.
        return member if isinstance(member, types.ModuleType) else module

    def _member(self, module: Any, name: str) -> Any:
        """Returns what `from module import name` gives."""
        try:
            member = getattr(module, name)
        except AttributeError:
            path = f"{module.__name__}.{name}"
            if Project.containing(module):
                return self._module(path, None)
            return importlib.import_module(path)
        if isinstance(member, Absent):
            raise ImportError(repr(member))
        return member


def import_slim(name: str) -> types.ModuleType:
    """Returns a module of `tf_slim`, which is old code itself, and shared by all projects."""
    project, folder = _slim()
    return project.own(["tf_slim", *filter(None, name.split("."))], folder)


@functools.cache
def _slim() -> tuple[Project, Path]:
    if not (spec := importlib.util.find_spec("tf_slim")) or not spec.origin:
        raise UserError(
            f"{user_lines.current()}slim's own layers come with the extra `legacy`. In slimtrain's "
            'folder, run: pip install ".[legacy]"'
        )
    home = Path(spec.origin).parent
    return Project([home / "nets"]), home.parent


def _is_package(folder: Path) -> bool:
    has_init = (folder / "__init__.py").is_file()
    return has_init and "." not in folder.name and _is_private(folder.parent)


def _is_private(folder: Path) -> bool:
    """Whether a folder is not shared like /tmp, where anyone could leave a module to import."""
    return not folder.stat().st_mode & stat.S_ISVTX


def _spec(name: str, folders: Sequence[str]) -> importlib.machinery.ModuleSpec | None:
    """Looks for a module without importing it. A folder with no `__init__.py` has no origin."""
    finders = (importlib.machinery.FileFinder(folder, *_LOADERS) for folder in folders)
    return next(filter(None, (finder.find_spec(name) for finder in finders)), None)


_LOADERS = (
    (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES),
    (importlib.machinery.SourceFileLoader, importlib.machinery.SOURCE_SUFFIXES),
)


def _has_code(spec: importlib.machinery.ModuleSpec) -> bool:
    """Whether a module has Python files. A data folder must not hide an installed package."""
    if spec.origin:
        return True
    (folder,) = map(Path, spec.submodule_search_locations or ())
    return any(folder.glob("*.py")) or any(folder.glob("*/*.py"))


def _absent(error: ImportError) -> Absent:
    """Returns a placeholder for a failed import, or re-raises if the code catches the error."""
    line = user_lines.current()
    if not line.file or _is_in_a_try(line):
        raise error
    reason = str(error).rstrip(".") + "."
    if isinstance(error, ModuleNotFoundError):
        reason += " Install it, or put it beside this file."
    log.warning("%s:%d: %s Going on until it is used.", line.file, line.number, reason)
    return Absent(reason)


def _is_in_a_try(line: user_lines.Line) -> bool:
    tree = ast.parse("".join(linecache.getlines(line.file)))
    bodies = (node.body for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers)
    return any(body[0].lineno <= line.number <= (body[-1].end_lineno or 0) for body in bodies)
