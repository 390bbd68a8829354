"""Where the tasks of a cluster on one machine listen, as the system's own tables show it."""

import contextlib
import ipaddress
import os
import signal
import sys
from pathlib import Path

import pytest

from slimtrain.errors import UserError
from slimtrain.launch import loopback_cluster
from slimtrain.model_deploy import DeploymentConfig, loopback
from tests.model_deploy.processes import trainer
from tests.support import saved

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
LAUNCH = ["-m", "slimtrain", "launch"]
_LISTENING = "0A"


def listening(pid):
    """Returns the address of each port on which a process listens."""
    own = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            own.add(os.readlink(descriptor))
    addresses = []
    for table in Path(f"/proc/{pid}/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == _LISTENING and f"socket:[{row[9]}]" in own:
                host = row[1].partition(":")[0]
                words = (int(host[i : i + 8], 16) for i in range(0, len(host), 8))
                address = ipaddress.ip_address(
                    b"".join(w.to_bytes(4, sys.byteorder) for w in words)
                )
                addresses.append(str(getattr(address, "ipv4_mapped", None) or address))
    return addresses


def children(task):
    pid = task.process.pid
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def test_launched_workers_keep_to_loopback_and_save_when_the_terminal_closes(processes, flags):
    launcher = processes.start([*LAUNCH, "--", "train_image_classifier", *trainer(flags)[2:]])
    launcher.wait_for("step 10:")
    assert [listening(pid) for pid in children(launcher)] == [["127.0.0.1"]] * 2
    assert listening(launcher.process.pid) == []
    launcher.process.send_signal(signal.SIGHUP)
    assert "Stopping on SIGHUP" in launcher.finish(128 + signal.SIGHUP)
    assert {line[:10] for line in launcher.output.splitlines()} == {"[worker 0]", "[worker 1]"}
    assert saved(flags["train_dir"])["global_step"] >= 10


def test_tasks_that_are_started_apart_keep_to_their_own_addresses(processes, flags):
    cluster = loopback_cluster(1, 1)
    cluster["ps"] = [cluster["ps"][0].replace("localhost", "127.0.0.2")]
    chief = processes.task(trainer(flags), cluster, "worker", 0)
    chief.wait_for("Waiting up to")
    assert listening(chief.process.pid) == ["127.0.0.1"]
    server = processes.task(trainer(flags), cluster, "ps", 0)
    chief.wait_for("step 10:")
    assert listening(chief.process.pid) == ["127.0.0.1"] * 2
    assert listening(server.process.pid) == ["127.0.0.2"]


def test_where_that_cannot_be_had_only_a_flag_goes_on(monkeypatch):
    hosts = loopback_cluster(2)["worker"]
    monkeypatch.setattr(loopback, "_LIBRARY", "another build")
    monkeypatch.setattr("slimtrain.model_deploy.peers.absent", lambda _: [])
    monkeypatch.setattr("slimtrain.model_deploy.peers.socket.create_server", _no_listener)
    monkeypatch.setattr("tensorflow.distribute.MultiWorkerMirroredStrategy", lambda *_: 1 / 0)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    with pytest.raises(UserError, match="--expose_cluster_ports"):
        DeploymentConfig(worker_hosts=hosts)
    with pytest.raises(ZeroDivisionError):
        DeploymentConfig(worker_hosts=hosts, expose_cluster_ports=True)


def _no_listener(*_, **__):
    return contextlib.nullcontext()


# It asks for every interface as TensorFlow's server does, but never listens.
SCRIPT = """
import json, os, socket, sys
config = json.loads(os.environ["TF_CONFIG"])
try:
    socket.socket().bind(("", int(config["cluster"]["worker"][0].rpartition(":")[2])))
except OSError:
    sys.exit("UnknownError: Could not start gRPC server")
"""


def test_a_launched_script_gets_every_interface_only_by_the_flag(processes, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [*LAUNCH, "--workers=1", "--", str(script)]
    assert "launch --expose_cluster_ports" in processes.start(command).finish(1)
    command.insert(3, "--expose_cluster_ports")
    processes.start(command).finish()
