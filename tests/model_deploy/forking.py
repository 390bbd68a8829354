"""Starts Python programs with TensorFlow already loaded, which would be most of a task's time.

One idle process loads it, runs no op, and forks. Each copy then runs its module and ends as any
program does. It is a child of the tests, which so get its status.
"""

import atexit
import ctypes
import faulthandler
import functools
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import time

from tests.support import ROOT

_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "GRPC_VERBOSITY": "NONE"}
_LIBC = ctypes.CDLL(None, use_errno=True)
_PR_SET_CHILD_SUBREAPER = 36


class Forked:
    """`python -m module ...`, with as much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, log, variables, host=None):
        template, self.returncode = _template(), None
        _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1)
        try:
            request = [arguments[1:], str(log), os.environ | _QUIET | variables, host and host.pid]
            print(json.dumps(request), file=template.stdin, flush=True)
            self.pid = int(template.stdout.readline())
        finally:
            _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 0)

    def poll(self):
        if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self, timeout=float("inf")):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.02)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _template():
    command = [sys.executable, "-c", f"import slimtrain, {__name__} as f; f.serve()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    template = subprocess.Popen(command, cwd=ROOT, env=os.environ | _QUIET, **pipes)
    atexit.register(template.communicate)
    return template


def serve():
    """TensorFlow has come with `tests.support`."""
    gc.freeze()
    for line in sys.stdin:
        told, tell = os.pipe()
        if not (middle := os.fork()):
            if not (task := os.fork()):
                os.close(told), os.close(tell)
                return _become(*json.loads(line))
            os.write(tell, b"%d" % task)
            os._exit(0)
        # With the process between them gone, the task passes to the tests.
        os.waitpid(middle, 0)
        print(os.read(told, 32).decode(), flush=True)
        os.close(told), os.close(tell)
    return None


def _become(arguments, log, variables, host):
    with open(os.devnull) as nothing, open(log, "ab") as output:
        for file, descriptor in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(file.fileno(), descriptor)
    for kind in ("user", "net") if host else ():
        with open(f"/proc/{host}/ns/{kind}") as namespace:
            if _LIBC.setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), f"cannot enter the host's {kind} namespace")
    os.environ.clear()
    os.environ.update(variables)
    faulthandler.enable()
    atexit.register(gc.freeze)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
