"""Closes the TCP connections to a task whose machine has vanished, so that calls to it fail.

When a link is cut or a machine loses power, nothing arrives to say so, and TensorFlow's calls to
an asynchronous worker or a server wait for ever.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Collection, Sequence

import psutil

from slimtrain.model_deploy import peers
from slimtrain.model_deploy.cluster import Task

_PAUSE_SECONDS = 3
_SILENT_SECONDS = 15

Endpoint = tuple[str, int]


def watch(tasks: Sequence[Task]) -> None:
    """Looks for the tasks from now on, for as long as this process lives."""
    threading.Thread(target=_watch, args=(tasks,), daemon=True).start()


def _watch(tasks: Sequence[Task]) -> None:
    # A pod's name goes with the pod, so its addresses are noted while it is there.
    seen: dict[Task, tuple[float, set[Endpoint]]] = {}
    # Python starts no more threads once it is exiting.
    with contextlib.suppress(RuntimeError):
        while True:
            missing = peers.absent(tasks)
            for task in tasks:
                if task not in missing:
                    with contextlib.suppress(OSError):
                        found = socket.getaddrinfo(*task.endpoint)
                        seen[task] = time.monotonic(), {_plain(x[-1]) for x in found}
                elif task in seen and time.monotonic() - seen[task][0] > _SILENT_SECONDS:
                    _hang_up(seen.pop(task)[1])
            time.sleep(_PAUSE_SECONDS)


def _hang_up(endpoints: Collection[Endpoint]) -> None:
    for one in psutil.Process().net_connections("tcp"):
        if one.raddr and _plain(one.raddr) in endpoints:
            with contextlib.suppress(OSError), socket.fromfd(one.fd, one.family, one.type) as copy:
                # The descriptor may have been closed and used again meanwhile.
                if _plain(copy.getpeername()) in endpoints:
                    copy.shutdown(socket.SHUT_RDWR)


def _plain(address: Sequence) -> Endpoint:
    return str(address[0]).removeprefix("::ffff:"), address[1]
