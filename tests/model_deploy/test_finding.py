"""From flags and the environment to a cluster, short of starting one."""

import json
import socket

import pytest
import tensorflow as tf

from slimtrain import train_image_classifier
from slimtrain.errors import UserError
from slimtrain.launch import loopback_cluster
from slimtrain.model_deploy import DeploymentConfig, cluster
from tests.support import refusal

WORKERS = {"worker": ["localhost:1", "localhost:2"]}


def tf_config(jobs, job="worker", index=0):
    return json.dumps({"cluster": jobs, "task": {"type": job, "index": index}})


def under_srun(monkeypatch, nodes, tasks_per_node, rank, node, local_rank):
    variables = {
        "SLURM_JOB_ID": 5001,
        "SLURM_STEP_NUM_TASKS": 3 if tasks_per_node == "2,1" else 8,
        "SLURM_STEP_NODELIST": nodes,
        "SLURM_STEP_TASKS_PER_NODE": tasks_per_node,
        "SLURM_PROCID": rank,
        "SLURMD_NODENAME": node,
        "SLURM_LOCALID": local_rank,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


@pytest.mark.parametrize("is_cyclic", [False, True])
@pytest.mark.parametrize(
    ("hostlist", "nodes"),
    [
        ("gpu[8-11]", ["gpu8", "gpu9", "gpu10", "gpu11"]),
        ("z,a[008-009,011]", ["z", "a008", "a009", "a011"]),
        ("r[1-2]n[9-10]", ["r1n9", "r1n10", "r2n9", "r2n10"]),
    ],
)
def test_each_of_slurms_tasks_takes_an_address_on_its_own_node(
    hostlist, nodes, is_cyclic, monkeypatch
):
    taken = []
    for rank in range(8):
        node, local_rank = divmod(rank, 4)[::-1] if is_cyclic else divmod(rank, 2)
        under_srun(monkeypatch, hostlist, "2(x4)", rank, nodes[node], local_rank)
        found = cluster.find((), (), "worker", 0, 0)
        assert found.me.address == f"{nodes[node]}:{10016 + local_rank}"
        taken.append(found.me)
    assert sorted(taken) == found.trainers


def test_slurms_first_tasks_become_the_servers(monkeypatch):
    under_srun(monkeypatch, "node[1-2]", "2,1", 2, "node2", 0)
    found = cluster.find((), (), "worker", 0, num_ps_tasks=1)
    assert found.jobs == {"ps": ["node1:10016"], "worker": ["node1:10017", "node2:10016"]}
    assert (found.job, found.index) == ("worker", 1)
    monkeypatch.setenv("TF_CONFIG", tf_config({"master": ["a:1"], "worker": ["b:1"]}, "master"))
    assert cluster.find((), (), "worker", 0, 0).me == ("chief", 0, "a:1")
    assert cluster.find(["c:1"], (), "worker", 0, 0).me == ("worker", 0, "c:1")


@pytest.mark.parametrize(
    ("variable", "arguments", "said"),
    [
        ("{'cluster'", {}, "TF_CONFIG cannot be read"),
        (json.dumps({"cluster": WORKERS}), {}, "has no 'task'"),
        (tf_config(WORKERS, index=2), {}, "names 2 worker tasks"),
        (tf_config({"workers": ["a:1"]}), {}, "unknown job"),
        (tf_config({"worker": ["localhost"]}), {}, "host:port"),
        (tf_config({"worker": ["localhost:1"] * 2}), {}, "twice"),
        (tf_config(WORKERS), {"num_replicas": 3}, "--worker_replicas=3 disagrees"),
        (tf_config(WORKERS), {"num_ps_tasks": 1}, "--num_ps_tasks=1 disagrees"),
        (tf_config(WORKERS), {"replica_id": 1}, "--task=1 disagrees"),
        (tf_config(WORKERS), {"num_clones": 2}, "start more workers"),
        (tf_config(WORKERS), {"tpu": "local"}, "Leave out"),
        (tf_config(WORKERS, "evaluator"), {}, "evaluation program"),
    ],
)
def test_a_cluster_that_cannot_be_meant_is_refused(variable, arguments, said, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", variable)
    with pytest.raises(UserError, match=said):
        DeploymentConfig(**arguments)


def test_a_worker_that_never_comes_is_named(flags, capfd):
    hosts = loopback_cluster(2)["worker"]
    flags |= {"worker_hosts": ",".join(hosts), "cluster_timeout_secs": 0.5}
    message = refusal(train_image_classifier, flags, capfd, status=75)
    assert f"worker 1 at {hosts[1]}" in message
    assert "--cluster_timeout_secs" in message


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("localhost", 0)) as taken:
        hosts = [f"localhost:{taken.getsockname()[1]}", *loopback_cluster(1)["worker"]]
        with pytest.raises(UserError, match="cannot take its port"):
            DeploymentConfig(worker_hosts=hosts)


def test_a_tpu_is_looked_for_only_when_it_is_named(monkeypatch):
    def resolver(tpu):
        raise ValueError(f"no such TPU as {tpu}")

    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", resolver)
    assert str(DeploymentConfig()) == "one device"
    with pytest.raises(UserError, match="no such TPU as mine"):
        DeploymentConfig(tpu="mine")
