"""What every program does around its task: flags, a quiet start, and errors without tracebacks."""

import atexit
import contextlib
import dataclasses
import gc
import importlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from slimtrain import console, errors, flags
from slimtrain.console import log, native_stderr_muted
from slimtrain.errors import UserError
from slimtrain.flags.command_line import with_config
from slimtrain.flags.draft import Command
from slimtrain.process import user_modules

if TYPE_CHECKING:
    from slimtrain.tasks import Task

__all__ = ["entry_point", "run_task"]

VERBS = ("train", "evaluate", "predict", "export")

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
            with console.verbosity(options.verbosity), reporting_errors():
                load_tensorflow()
                options = with_config(options)
                user_modules.load(options.import_module or ())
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


def run_task(task: "type[Task[Any]]", argv: Sequence[str] | None = None) -> None:
    """Runs a script's command line for its task: `train`, `evaluate`, `predict` or `export`, and
    then that verb's flags."""
    verb, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    script = f"python {os.path.basename(sys.argv[0])}"
    programs = task.flags, task.evaluation_flags, task.prediction_flags, task.export_flags
    with reporting_errors():
        if verb in ("--help", "-h"):
            print(f"usage: {script} {{{','.join(VERBS)}}} [--flag=value ...]")
        elif verb not in VERBS:
            raise errors.unknown("verb", verb, VERBS)
        else:
            program = programs[VERBS.index(verb)]
            EntryPoint(program, f"{script} {verb}", lambda o: perform(verb, task, o))(rest)


def perform(verb: str, task: "str | type[Task[Any]] | None", options: flags.Program) -> None:
    """Does a verb with a program's options. Without a `task`, the checkpoint tells it."""
    from slimtrain.tasks import registry
    from slimtrain.tasks.verbs import dispatch

    kind = registry.find(task) if task else None
    dispatch.perform(verb, kind, Command.from_options(options), options.arguments)


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        log.error("%s", error, exc_info=log.isEnabledFor(logging.DEBUG))
        raise SystemExit(error.status) from None
    except BrokenPipeError:
        console.discard_stdout()
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None


def load_tensorflow() -> None:
    """Imports TensorFlow quickly and quietly."""
    if "tensorflow" not in sys.modules:
        with _quiet(), _uncollected(), _hidden("sklearn", "pandas", "matplotlib"):
            importlib.import_module("tensorflow")


def _quiet() -> contextlib.AbstractContextManager[None]:
    """The C++ log is start-up noise, or repeats an exception. Whoever sets its level gets it."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return contextlib.nullcontext()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Some lines are written before that level is read. A failure to load still raises.
    return native_stderr_muted()


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Python's collector would spend seconds on TensorFlow's modules, and at exit on its graphs."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


@contextlib.contextmanager
def _hidden(*libraries: str) -> Iterator[None]:
    """Keras takes over a second to load these, for wrappers and plots that no program uses."""
    modules: dict[str, Any] = sys.modules
    hidden = [library for library in libraries if library not in modules]
    modules.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        for library in hidden:
            del modules[library]
