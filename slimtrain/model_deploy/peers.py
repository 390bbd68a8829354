"""Checks that the other tasks are up. TensorFlow would wait for ever for a missing one.

A task is there if its port accepts a connection. Nothing is sent.
"""

import concurrent.futures
import contextlib
import socket
import time
from collections.abc import Iterator, Sequence

import tensorflow as tf

from slimtrain import errors
from slimtrain.console import log
from slimtrain.errors import AbsentTaskError, UserError
from slimtrain.model_deploy.cluster import Task

_PROBE_SECONDS = 2.0
_PAUSE_SECONDS = 0.25


def absent(tasks: Sequence[Task]) -> list[Task]:
    with concurrent.futures.ThreadPoolExecutor(max_workers=32) as pool:
        return [task for task, up in zip(tasks, pool.map(_answers, tasks), strict=True) if not up]


def wait_for(tasks: Sequence[Task], seconds: float) -> None:
    """Returns once all the tasks are there."""
    deadline = time.monotonic() + seconds
    if missing := absent(tasks):
        log.info("Waiting up to %g s for %s.", seconds, errors.counted(len(missing), "other task"))
    while missing:
        if time.monotonic() > deadline:
            raise AbsentTaskError(
                f"{errors.counted(len(missing), 'task')} did not come within {seconds:g} s:\n"
                f"{errors.listing([str(task) for task in missing])}\n"
                "Start every task and check the addresses, or raise --cluster_timeout_secs."
            )
        time.sleep(_PAUSE_SECONDS)
        # One that came early may have ended meanwhile.
        missing = absent(missing) or absent(tasks)


@contextlib.contextmanager
def explaining_loss(tasks: Sequence[Task]) -> Iterator[None]:
    """Turns the error that follows the loss of one of the tasks into one that names it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if lost := absent(tasks):
            what = ", ".join(map(str, lost))
        elif isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError) and tasks:
            what = "touch with another task, which hangs or has started again"
        else:
            raise
        raise AbsentTaskError(
            f"lost {what}. The saved checkpoints are whole: start every task again with the same "
            "command to resume."
        ) from error


def wait_until_gone(task: Task, seconds: float) -> None:
    """Returns once a task has not been seen for so long."""
    last_seen = time.monotonic()
    while time.monotonic() - last_seen < seconds:
        time.sleep(1)
        if _answers(task):
            last_seen = time.monotonic()


@contextlib.contextmanager
def standing_in(me: Task, host: str) -> Iterator[None]:
    """Holds this task's port, so that the others see it before TensorFlow's server starts."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, me.endpoint[1]), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both
        )
    except OSError as error:
        raise UserError(
            f"{me} cannot take its port: {error.strerror}. End the process that holds it, or give "
            "the task another."
        ) from error
    with listener:
        yield


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]


def _answers(task: Task) -> bool:
    try:
        with socket.create_connection(task.endpoint, _PROBE_SECONDS) as connection:
            # A connection to a free port of this machine can, rarely, meet itself.
            return connection.getsockname() != connection.getpeername()
    except OSError:
        return False
