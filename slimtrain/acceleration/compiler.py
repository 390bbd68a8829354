"""Runs traced functions compiled by XLA and deterministically, as far as their ops allow."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from slimtrain import internals
from slimtrain.acceleration import program_cache
from slimtrain.acceleration.op_swaps import accelerated
from slimtrain.console import log
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.variables import Variable, backing

# On an H100, compiling takes about 11 s, and saves about 10 ms for each step and each 32 images.
_STEPS_THAT_REPAY, _IMAGES_THAT_REPAY = 1000, 32_000
# To be deterministic, XLA may write the rows of a scatter one by one. These are the inputs with
# their indices.
_SCATTERS, _FEW_ROWS = {"UnsortedSegmentSum": 1, "ScatterNd": 0}, 1024
_LOST_TASK_ERRORS = (
    *(tf.errors.AbortedError, tf.errors.CancelledError),
    *(tf.errors.DeadlineExceededError, tf.errors.UnavailableError),
)


class Mode(NamedTuple):
    """How a function runs."""

    xla: bool = False
    deterministic: bool = False


def repays(config: DeploymentConfig, images: float, steps: float = 0) -> bool:
    """Returns whether compiling saves more time than it takes, for so much work on each clone."""
    return bool(config.gpus) and (images >= _IMAGES_THAT_REPAY or steps >= _STEPS_THAT_REPAY)


def traced(function: Callable[..., Any], signature: Sequence[Any] | None = None) -> Any:
    """Returns a `tf.function` without AutoGraph, which slows tracing and obscures errors."""
    # Traces are not cached between runs: TensorFlow would still optimise the graph, and a stale
    # trace would give wrong results.
    return tf.function(
        accelerated(function), input_signature=signature, autograph=False, reduce_retracing=True
    )


def program(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `call(mode, *arguments)`, which is one XLA program if the mode says so.

    Call it on one replica. The function may not exchange tensors with the others.
    """

    def body(mode: Mode, *arguments: Any) -> Any:
        # Under determinism, TensorFlow would trace slow stand-ins for kernels that XLA never uses.
        with internals.op_determinism(False):
            results = accelerated(function)(*arguments)
        ops = internals.operations(tf.compat.v1.get_default_graph())
        if any(op.type.startswith(("Collective", "Nccl")) for op in ops):
            raise RuntimeError("the replicas exchange tensors in the middle of it.")
        return results

    compiled = tf.function(functools.partial(body), autograph=False, jit_compile=True)
    return lambda mode, *arguments: compiled(mode, *arguments) if mode.xla else function(*arguments)


class Compiler:
    """Traces functions that share a mode. If a first call fails under XLA or under determinism,
    it turns that off, with a warning.

    Args:
        what: What the log calls them.
        config: The devices. A TPU compiles everything by itself.
        jit_compile: Whether to try XLA.
        deterministic: Whether to try for the same bits in each run. A CPU's own kernels give them
            anyway, and asynchronous workers never do.
        state: Variables that the functions change through their handles.

    Attributes:
        mode: How they run now.
    """

    def __init__(
        self,
        what: str,
        config: DeploymentConfig,
        jit_compile: bool,
        deterministic: bool,
        state: Iterable[Variable] = (),
    ) -> None:
        self._what, self._config, self._state = what, config, state
        self._uncompiled = Mode(
            False, deterministic and bool(config.gpus and not config.coordinator)
        )
        is_compiled = jit_compile and not config.is_tpu
        self.mode = Mode(True, deterministic) if is_compiled else self._uncompiled

    def give_up_xla(self, reason: str) -> None:
        """Runs the functions uncompiled, for a reason that is known before they are traced."""
        if self.mode.xla:
            self.mode = self._uncompiled
            log.warning("%s runs uncompiled: %s", self._what, reason)

    def function(
        self, body: Callable[..., Any], signature: Sequence[Any] | None = None
    ) -> Callable[..., Any]:
        """Returns a traced function of the arguments that `body` takes after the mode."""
        in_mode = functools.cache(lambda mode: traced(functools.partial(body, mode), signature))
        has_run = False

        def call(*arguments: Any) -> Any:
            nonlocal has_run
            if has_run or not any(self.mode) or not tf.executing_eagerly():
                with self._determinism():
                    return in_mode(self.mode)(*arguments)
            results = self._first_call(in_mode, body.__qualname__, arguments)
            has_run = True
            return results

        return call

    def on_clones(self, function: Callable[[Any], Any]) -> Callable[[Sequence[Any]], list[Any]]:
        """Returns a traced function from a batch for each clone to the result of each."""
        run, on_clones = program(function), self._config.on_clones
        return self.function(lambda mode, group: on_clones(functools.partial(run, mode), group))

    def _first_call(self, in_mode: Callable[[Mode], Any], name: str, arguments: Any) -> Any:
        # Warn only after a success: a bug in the function itself would fail in every mode.
        warnings = {}
        while True:
            try:
                results = self._attempt(in_mode(self.mode), name, arguments)
                break
            except _LOST_TASK_ERRORS:
                raise
            except (tf.errors.OpError, RuntimeError) as error:
                reason = _reason(error)
                if self.mode.deterministic and "determinis" in reason.lower():
                    self.mode = self.mode._replace(deterministic=False)
                    warnings["may differ from run to run in the last bits"] = reason
                elif self.mode.xla:
                    self.mode, warnings = self._uncompiled, {"runs uncompiled": reason}
                else:
                    raise
        for outcome, reason in warnings.items():
            log.warning("%s %s: %s", self._what, outcome, reason)
        return results

    def _attempt(self, function: Any, name: str, arguments: Any) -> Any:
        with self._determinism(), contextlib.ExitStack() as stack:
            with internals.repeatable_names(name) as names:
                concrete = function.get_concrete_function(*arguments)
            if all(self.mode):
                _check_scatters(concrete.graph)
            if self.mode.xla:
                shapes = sorted(tuple(variable.shape) for variable in concrete.variables)
                key = names, self.mode, concrete.structured_input_signature, shapes
                stack.enter_context(program_cache.kept(key, self._config.gpus))
            stack.enter_context(self._undone_on_failure([*self._state, *concrete.variables]))
            return function(*arguments)

    def _determinism(self) -> contextlib.AbstractContextManager[None]:
        """Turns on op determinism for one call. Left on, it would slow every input pipeline."""
        is_on = self.mode.deterministic
        return internals.op_determinism(True) if is_on else contextlib.nullcontext()

    @contextlib.contextmanager
    def _undone_on_failure(self, variables: Iterable[Variable]) -> Iterator[None]:
        copies_of = self._config.strategy.experimental_local_results
        before = []
        for copy in (copy for variable in variables for copy in copies_of(backing(variable))):
            with tf.device(copy.device):
                before.append((copy, copy.read_value()))
        try:
            yield
        except tf.errors.OpError:
            for copy, value in before:
                copy.assign(value)
            raise


def _check_scatters(graph: tf.Graph) -> None:
    for op in (op for op in internals.operations(graph) if op.type in _SCATTERS):
        rows = op.inputs[_SCATTERS[op.type]].shape.num_elements()
        if rows is None or rows > _FEW_ROWS:
            raise RuntimeError(f"the deterministic form of its {op.type} would be slow.")


def _reason(error: Exception) -> str:
    """Returns the cause from a message of TensorFlow's, which comes with tracebacks around it."""
    text = getattr(error, "message", str(error))
    if unsupported := re.search(r"on XLA_\w+_JIT: (\w+)", text):
        return f"XLA has no kernel for {unsupported[1]}."
    if refusal := re.search(r'^(?!\s*File ").*determinis.*', text, re.MULTILINE | re.IGNORECASE):
        return refusal[0].strip()
    if "merge_call" in text:
        return "the replicas exchange tensors in the middle of it."
    # The lines of a traceback are indented, and so are the errors of several devices.
    lines = re.findall(r"^(?: +\(\d+\) [A-Z_]+: +)?(\w.*)", text, re.MULTILINE)
    causes = (x for x in lines if not re.match(r"Graph execution|Detected at|\d+ root error", x))
    return next(causes, type(error).__name__)
