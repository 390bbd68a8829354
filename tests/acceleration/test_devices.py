"""Which GPUs a process takes, and what it says of them."""

import ctypes
import types

import pytest
import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.model_deploy import DeploymentConfig, devices, nvidia, workers
from tests.acceleration import pretend


def driver(status):
    def name(status, where):
        where._obj.value = b"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"

    return lambda _: types.SimpleNamespace(cuInit=lambda _: status, cuGetErrorName=name)


def no_driver(name):
    raise OSError(name)


@pytest.mark.parametrize(
    ("vendor", "library", "visible", "clone_on_cpu", "said"),
    [
        ("0x10de", driver(0), "0", False, 'pip install ".[gpu]"'),
        ("0x10de", driver(803), "0", False, "DRIVER_MISMATCH"),
        ("0x10de", no_driver, "0", False, "Install NVIDIA's driver"),
        ("0x10de", driver(0), "0", True, None),
        ("0x10de", driver(100), "", False, None),
        ("0x8086", no_driver, "0", False, None),
    ],
    ids=["no CUDA", "bad driver", "no driver", "asked for the CPU", "hidden", "no GPU"],
)
def test_a_gpu_that_cannot_be_used_is_explained_once(
    vendor, library, visible, clone_on_cpu, said, tmp_path, monkeypatch, capsys
):
    (card := tmp_path / "0000:01:00.0").mkdir()
    (card / "vendor").write_text(f"{vendor}\n")
    (card / "class").write_text("0x030200\n")
    monkeypatch.setattr(nvidia, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(ctypes, "CDLL", library)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    devices._warn_of_an_idle_gpu.cache_clear()
    for _ in range(2):
        assert DeploymentConfig(clone_on_cpu=clone_on_cpu).hardware == "Computing on the CPU."
    logged = capsys.readouterr().err
    assert logged.count("warning: this machine has a GPU") == bool(said)
    assert (said or "") in logged


def test_the_log_names_the_gpu_and_those_left_idle():
    with pretend.unstarted_with_gpus(4):
        config = DeploymentConfig()
        assert config.hardware == "Computing on 1 GPU (Pretended). --num_clones=4 would use all 4."
        assert (config.rounds_to, config.clone_devices) == ("TF32", ("GPU:0",))


class StartedError(Exception):
    """Stands for the start of TensorFlow's server."""


@pytest.fixture
def offered(monkeypatch):
    """Gives the GPUs that a task's server would have, and whether their memory would grow."""

    def server(*arguments, config=None, **_):
        raise StartedError(config or arguments[4])

    def of(present, **arguments):
        with pretend.unstarted_with_gpus(present), pytest.raises(StartedError) as started:
            DeploymentConfig(**arguments)
        (config,) = started.value.args
        own = config.gpu_options.visible_device_list if config.device_count["GPU"] else None
        return own, config.gpu_options.allow_growth

    monkeypatch.setattr(tf.distribute, "Server", server)
    monkeypatch.setattr("slimtrain.model_deploy.loopback.own_host", lambda _: "")
    monkeypatch.setattr("slimtrain.model_deploy.peers.standing_in", lambda *_: open(__file__))  # noqa: SIM115
    return of


@pytest.mark.parametrize(
    ("present", "task", "expected"),
    [
        (4, {"replica_id": 1}, ("1", True)),
        (4, {"replica_id": 2}, ("0", False)),
        (1, {"replica_id": 1}, ("0", True)),
        (4, {"replica_id": 1, "clone_on_cpu": True}, (None, False)),
        (4, {"job_name": "ps"}, (None, False)),
    ],
    ids=["second on its machine", "alone", "bound or sharing", "on the CPU", "a server"],
)
def test_an_asynchronous_worker_offers_only_its_own_gpu(offered, present, task, expected):
    hosts = {"worker_hosts": ["a:1", "a:2", "b:1"], "ps_hosts": ["a:3"]}
    assert offered(present, **hosts, **task) == expected


def test_neighbours_with_several_clones_take_gpus_in_turn():
    for place, expected in enumerate(["01", "23", "45"]):
        with pretend.unstarted_with_gpus(6):
            devices.take_gpus(2, False, place, 3)
            assert "".join(gpu.name[-1] for gpu in tf.config.get_visible_devices("GPU")) == expected


def test_nccl_is_only_for_workers_that_all_have_gpus_of_their_own():
    assert workers._suit_nccl([["a", "b"], ["c", "d"]])
    assert not workers._suit_nccl([["a"], ["a"]])
    assert not workers._suit_nccl([[], []])
    with pytest.raises(UserError, match="worker 1: 0 GPUs"):
        workers._suit_nccl([["a"], []])
