"""Jobs whose tasks are separate hosts, between which a link can be cut."""

import signal
import time

import pytest

from tests.model_deploy import kubernetes
from tests.model_deploy.processes import trainer
from tests.support import words

pytestmark = pytest.mark.slow


class Job:
    """The workers and then the servers, each on its own host and all on the same port."""

    def __init__(self, network, processes, workers, servers=0):
        self._processes = processes
        self.hosts = [network.add_host() for _ in range(workers + servers)]
        addresses = [f"{host.address}:2222" for host in self.hosts]
        self._flags = {"worker_hosts": ",".join(addresses[:workers])}
        self._flags |= {"ps_hosts": ",".join(addresses[workers:])} if servers else {}
        self._places = [("worker", i) for i in range(workers)] + [("ps", i) for i in range(servers)]

    def start_task(self, number, flags):
        job, index = self._places[number]
        command = trainer(flags | self._flags, job_name=job, task=index)
        return self._processes.start(command, self.hosts[number])

    def start(self, flags):
        return [self.start_task(number, flags) for number in range(len(self.hosts))]


def test_workers_outlive_a_short_cut_and_end_on_a_long_one(network, processes, flags):
    job = Job(network, processes, workers=2)
    flags |= {"save_interval_steps": 10, "max_number_of_steps": 10**6}
    tasks = job.start(flags)
    tasks[0].wait_for("step 30/")
    network.connect(job.hosts[1], False)
    time.sleep(2)
    network.connect(job.hosts[1], True)
    tasks[0].go_on(3)
    network.connect(job.hosts[1], False)
    for task, other in zip(tasks, (1, 0), strict=True):
        assert f"error: lost worker {other} at {job.hosts[other].address}:" in task.finish(75)


def test_a_worker_that_starts_again_at_once_leads_to_no_status_that_fails_the_job(
    network, processes, flags
):
    """As in Kubernetes, each task that ends is replaced, whatever the other is doing."""
    job = Job(network, processes, workers=2)
    chief, worker = job.start(flags | {"save_interval_steps": 10})
    chief.wait_for("step 30:")
    # Stopped, the old chief still holds its port when the new worker comes.
    chief.process.send_signal(signal.SIGSTOP)
    worker.process.kill()
    worker.process.wait()
    worker = job.start_task(1, flags | {"save_interval_steps": 10})
    processes.wait_until_listening(worker)
    chief.process.send_signal(signal.SIGCONT)
    tasks = [chief, worker]
    while "Resuming from" not in tasks[0].output or tasks[0] is chief:
        for number in processes.ended(tasks):
            assert kubernetes.replaces(tasks[number].process.returncode), tasks[number].output
            tasks[number] = job.start_task(number, flags | {"save_interval_steps": 10})


def test_servers_go_on_without_a_worker_that_is_cut_off_and_end_without_a_server(
    network, processes, flags
):
    job = Job(network, processes, workers=2, servers=1)
    chief, worker, server = job.start(flags)
    chief.wait_for("step 40:")
    network.connect(job.hosts[1], False)
    worker.finish()
    chief.go_on(4)
    network.connect(job.hosts[2], False)
    assert f"error: lost ps 0 at {job.hosts[2].address}:" in chief.finish(75)
    server.finish()


def test_the_doctor_tests_workers_together_and_finds_a_folder_that_they_do_not_share(
    network, processes, tmp_path
):
    hosts = [network.add_host() for _ in range(2)]
    flags = {"worker_hosts": ",".join(f"{host.address}:2222" for host in hosts), "timing_secs": 0}
    flags |= {"model_name": "lenet", "batch_size": 2}
    chief, worker = (
        processes.start(
            ["-m", "slimtrain.doctor", *words(flags | {"task": i, "train_dir": tmp_path / str(i)})],
            host,
        )
        for i, host in enumerate(hosts)
    )
    assert "ok    Training   What 3 steps on 2 devices" in chief.finish()
    assert worker.finish(1).count("FAULT") == worker.output.count("FAULT Resuming") == 1
