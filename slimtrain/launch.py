"""Starts a cluster on loopback, labels its output, and leaves no process behind."""

import contextlib
import ctypes
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import IO

from slimtrain import errors, flags
from slimtrain.__main__ import PROGRAMS
from slimtrain.errors import AbsentTaskError, UserError
from slimtrain.flags.launch import Launch
from slimtrain.process import interrupts
from slimtrain.program import reporting_errors

# How long the tasks get to end by themselves, once the job cannot go on.
_GRACE_SECONDS = 30
_PR_SET_PDEATHSIG = 1
_UNUSED_LOOPBACK = "127.0.0.254"
_CANNOT_LISTEN = b"Could not start gRPC server"


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        options = flags.parse(Launch, sys.argv[1:] if argv is None else argv, "slimtrain launch")
        command = _command(options.arguments)
        cluster = loopback_cluster(options.workers, options.ps)
        is_exposed, was_blocked = options.expose_cluster_ports, threading.Event()
        is_blocked = options.arguments[0].endswith(".py") and not is_exposed
        with (
            _blocking_other_interfaces(cluster) if is_blocked else contextlib.nullcontext(),
            _tasks(command, cluster, is_exposed, was_blocked) as tasks,
        ):
            status = _wait(tasks, asynchronous=bool(options.ps))
        if status and is_blocked and was_blocked.is_set():
            raise _exposure_error(
                "the script's own TensorFlow server would listen on every interface. Join the "
                "cluster with slimtrain.model_deploy.DeploymentConfig, which keeps to loopback"
            )
        raise SystemExit(status)


def loopback_cluster(workers: int, servers: int = 0) -> dict[str, list[str]]:
    """Returns `TF_CONFIG`'s cluster, on ports that are free."""
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.socket()) for _ in range(workers + servers)]
        for probe in held:
            probe.bind(("", 0))
        addresses = [f"localhost:{probe.getsockname()[1]}" for probe in held]
    return {"worker": addresses[:workers]} | ({"ps": addresses[workers:]} if servers else {})


def _command(arguments: Sequence[str]) -> list[str]:
    if not arguments:
        raise UserError("name the program, as in: slimtrain launch -- train_image_classifier ...")
    name = arguments[0]
    if name.endswith(".py"):
        return [sys.executable, *arguments]
    trainers = [program for program in PROGRAMS if program.startswith(("train_", "doctor"))]
    if name not in trainers and not name.startswith("recipes."):
        raise errors.unknown("trainer", name, trainers)
    return [sys.executable, "-m", f"slimtrain.{name}", *arguments[1:]]


@contextlib.contextmanager
def _blocking_other_interfaces(cluster: dict[str, list[str]]) -> Iterator[None]:
    """Binds each port on a spare loopback address, so that no task can bind it on 0.0.0.0."""
    with contextlib.ExitStack() as stack:
        for address in itertools.chain(*cluster.values()):
            port = int(address.rpartition(":")[2])
            try:
                stack.enter_context(socket.socket()).bind((_UNUSED_LOOPBACK, port))
            except OSError as error:
                raise _exposure_error(
                    f"the tasks cannot be kept to loopback here ({error.strerror}). Use clones in "
                    "one process"
                ) from error
        yield


def _exposure_error(cause_and_cure: str) -> UserError:
    return UserError(
        f"{cause_and_cure}. Or, behind a firewall, start with `launch --expose_cluster_ports`: "
        "whoever reaches those ports can run code as you."
    )


@contextlib.contextmanager
def _tasks(
    command: list[str],
    cluster: dict[str, list[str]],
    is_exposed: bool,
    was_blocked: threading.Event,
) -> Iterator[list[subprocess.Popen]]:
    """Yields the processes, the chief's first. Signals go to it, and it stops the job in order."""
    tasks: list[subprocess.Popen] = []
    names = [(job, index) for job, addresses in cluster.items() for index in range(len(addresses))]
    readers = []
    try:
        for job, index in names:
            config = {"cluster": cluster, "task": {"type": job, "index": index}}
            exposure = {"expose_cluster_ports": True} if is_exposed else {}
            tasks.append(_start(command, {"TF_CONFIG": json.dumps(config | exposure)}))
        for task, (job, index) in zip(tasks, names, strict=True):
            arguments = task.stdout, f"[{job} {index}] ", was_blocked
            readers.append(threading.Thread(target=_label, args=arguments))
            readers[-1].start()
        for number in interrupts.stopping_signals():
            signal.signal(number, lambda number, frame: tasks[0].send_signal(number))
        yield tasks
    finally:
        for task in tasks:
            task.kill()
            task.wait()
        for reader in readers:
            reader.join()


def _start(command: list[str], variables: dict[str, str]) -> subprocess.Popen:
    # The tasks share the GPUs, and none may take all their memory.
    defaults = {"PYTHONUNBUFFERED": "1", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    return subprocess.Popen(
        command,
        env=defaults | dict(os.environ) | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=_end_with_the_launcher if sys.platform == "linux" else None,
    )


def _end_with_the_launcher() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _label(stream: IO[bytes], label: str, was_blocked: threading.Event) -> None:
    with stream:
        for line in stream:
            if _CANNOT_LISTEN in line:
                was_blocked.set()
            # The tasks must be able to save after the pipe or the terminal has closed.
            with contextlib.suppress(OSError):
                os.write(sys.stdout.fileno(), label.encode() + line.rstrip(b"\n") + b"\n")


def _wait(tasks: Sequence[subprocess.Popen], asynchronous: bool) -> int:
    """Returns the job's exit status. An asynchronous job lasts exactly as long as its chief."""
    needed = tasks[:1] if asynchronous else tasks
    deadline = None
    while None in (statuses := [task.poll() for task in needed]):
        if deadline is None and any(statuses):
            deadline = time.monotonic() + _GRACE_SECONDS
        if deadline is not None and time.monotonic() > deadline:
            break
        time.sleep(0.1)
    # The tasks that only missed another are not the cause.
    failures = sorted(filter(None, statuses), key=lambda status: status == AbsentTaskError.status)
    status = failures[0] if failures else 0
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    main()
