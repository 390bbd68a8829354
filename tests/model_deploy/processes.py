"""Real processes on loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from slimtrain.launch import loopback_cluster
from tests.model_deploy.forking import Forked
from tests.support import ROOT, words

PATIENCE = 240
TRAINER = ["-m", "slimtrain.train_image_classifier", "--import_module=tests.tiny"]


class Task:
    """One that `is_fresh`, a script and the launcher load all by themselves. Others are forked."""

    def __init__(self, arguments, log, host=None, is_fresh=False, **variables):
        self._log = log
        is_module = arguments[0] == "-m" and arguments[1] != "slimtrain"
        if is_module and not is_fresh and sys.platform == "linux":
            log.touch()
            self.process = Forked(arguments, log, variables, host)
            return
        with open(log, "wb") as output:
            self.process = subprocess.Popen(
                [*(host.prefix if host else ()), sys.executable, "-X", "faulthandler", *arguments],
                cwd=ROOT,
                env={k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
                | variables,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        deadline = time.monotonic() + PATIENCE
        while text not in self.output:
            ended = self.process.poll() is not None
            assert text in self.output or not ended, self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.02)

    def go_on(self, lines):
        """Waits until so many more lines of the log report on steps."""
        goal = self.output.count("images/s") + lines
        wait_until(lambda: self.output.count("images/s") >= goal or self.process.poll() is not None)
        assert self.process.poll() is None, self.output

    def finish(self, status=0):
        """Waits for the end, and returns what was written."""
        try:
            self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            # The fault handler then shows where it hangs.
            self.process.send_signal(signal.SIGABRT)
            self.process.wait()
        assert self.process.returncode == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output


class Processes:
    """Starts tasks, and kills those that are left when the test ends."""

    def __init__(self, folder):
        self._folder = folder
        self._tasks = []

    def start(self, arguments, host=None, **variables):
        log = self._folder / f"{len(self._tasks)}.log"
        self._tasks.append(Task(arguments, log, host, **variables))
        return self._tasks[-1]

    def task(self, arguments, cluster, job, index, **variables):
        config = {"cluster": cluster, "task": {"type": job, "index": index}}
        return self.start(arguments, TF_CONFIG=json.dumps(config), **variables)

    def cluster(self, arguments, workers=2, servers=0, **variables):
        """Starts the same command in every task: the workers first, then the servers."""
        cluster = loopback_cluster(workers, servers)
        places = [(job, i) for job, addresses in cluster.items() for i in range(len(addresses))]
        return [self.task(arguments, cluster, *place, **variables) for place in places]

    def wait_until_listening(self, task, port=2222):
        """For a task that has a host to itself."""
        tables = list(Path(f"/proc/{task.process.pid}/net").glob("tcp*"))
        listening = re.compile(f":{port:04X} 0+:0000 0A")
        wait_until(lambda: any(listening.search(table.read_text()) for table in tables))

    def ended(self, tasks):
        """Waits until one of the tasks has ended or written more. Returns those that have ended."""
        outputs = [task.output for task in tasks]
        wait_until(
            lambda: (
                outputs != [task.output for task in tasks]
                or any(task.process.poll() is not None for task in tasks)
            )
        )
        return [number for number, task in enumerate(tasks) if task.process.poll() is not None]

    def close(self):
        for task in self._tasks:
            task.process.kill()
            task.process.wait()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def trainer(flags, **changes):
    return [*TRAINER, *words(flags | changes)]
