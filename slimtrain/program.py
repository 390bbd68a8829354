"""What every program does around its task: flags, a quiet start, and errors without tracebacks."""

import atexit
import contextlib
import dataclasses
import gc
import importlib
import logging
import os
import runpy
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from slimtrain import flags
from slimtrain.console import log, native_stderr_muted
from slimtrain.errors import UserError

P = TypeVar("P", bound=flags.Program)


@dataclasses.dataclass(frozen=True)
class EntryPoint(Generic[P]):
    """A program's `main(argv=None)`. A result from the task is the exit status."""

    program: type[P]
    command: str
    task: Callable[[P], int | None]

    def __call__(self, argv: Sequence[str] | None = None) -> None:
        with reporting_errors():
            options = flags.parse(
                self.program, sys.argv[1:] if argv is None else argv, self.command
            )
            _set_verbosity(options.verbosity)
            _load_tensorflow_quietly()
            options = flags.with_config(options)
            for module in options.import_module or ():
                _import(module)
            if status := self.task(options):
                raise SystemExit(status)


def entry_point(
    program: type[P], command: str | None = None
) -> Callable[[Callable[[P], int | None]], EntryPoint[P]]:
    """Turns `task(options)` into `main(argv=None)`.

    The task should import what loads TensorFlow itself, so that `--help` and a wrong flag need
    not wait for it. `command` is how `--help` calls a program that is not `slimtrain`'s own.
    """

    def decorate(task: Callable[[P], int | None]) -> EntryPoint[P]:
        name = os.path.basename(task.__code__.co_filename).removesuffix(".py")
        return EntryPoint(program, command or f"slimtrain {name}", task)

    return decorate


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        log.error("%s", error, exc_info=log.isEnabledFor(logging.DEBUG))
        raise SystemExit(1) from None
    except BrokenPipeError:
        # Whoever read the output has enough, as with `| head`. Python would flush it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None


def _set_verbosity(verbosity: int) -> None:
    log.setLevel(logging.INFO - 10 * max(-2, min(verbosity, 1)))
    if verbosity < 1:
        # A filter, since TensorFlow sets the level of its logger when it loads.
        logging.getLogger("tensorflow").addFilter(_is_fatal)
        # Pillow warns of large images, for which slimtrain has its own limit.
        warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\) exceeds")


def _is_fatal(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.CRITICAL


def _load_tensorflow_quietly() -> None:
    """Its C++ log is start-up noise, or repeats an exception. Whoever sets its level gets it."""
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Some lines are written before that level is read. A failure to load still raises.
    with native_stderr_muted():
        importlib.import_module("tensorflow")
    # Python's collector would spend seconds on TensorFlow's modules, and at exit on its graphs.
    gc.freeze()
    atexit.register(gc.freeze)


def _import(module: str) -> None:
    if module.endswith(".py"):
        path = os.path.expanduser(module)
        if not os.path.isfile(path):
            raise UserError(f"--import_module names {module}, which is no file. Check the path.")
        runpy.run_path(path)
        return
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
