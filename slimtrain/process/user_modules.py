"""Loads what `--import_module` names: a user's code that registers nets, datasets or tasks."""

import importlib
import os
import runpy
import sys
from collections.abc import Iterable

from slimtrain.errors import UserError


def load(modules: Iterable[str]) -> None:
    for module in modules:
        if module.endswith(".py"):
            _run(module)
        else:
            _import(module)


def _run(name: str) -> None:
    if not os.path.isfile(path := os.path.expanduser(name)):
        raise UserError(f"--import_module names {name}, which is no file. Check the path.")
    runpy.run_path(path)


def _import(module: str) -> None:
    # `python -m` looks in the current folder, and the installed command should too.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        importlib.import_module(module or ".")
    except (ModuleNotFoundError, TypeError) as error:
        raise UserError(
            f"cannot import {module!r}: {error}. Give --import_module a .py file, or a module in "
            "this folder or on PYTHONPATH."
        ) from error
