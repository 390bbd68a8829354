"""Synchronous workers, and the faults that befall them."""

import signal

import pytest

from slimtrain import checkpoints, tasks, train_image_classifier
from slimtrain.launch import loopback_cluster
from tests.learning import trajectories
from tests.model_deploy.processes import trainer
from tests.support import assert_same_tensors, logged, saved, words


def latest_step(flags):
    return checkpoints.step_in_name(checkpoints.latest_checkpoint(flags["train_dir"]))


def test_two_workers_match_the_originals_runs_and_two_clones(processes, tmp_path):
    runs = {"sync_replicas": {}, "two_clones_ema": {"num_clones": 1}}
    for name, changes in runs.items():
        trajectories.prepare(name, 0, tmp_path / name)
        script = ["-m", "tests.learning.trajectories", name, str(tmp_path / name)]
        for task in processes.cluster([*script, *(f"{k}={v}" for k, v in changes.items())]):
            task.finish()
        trajectories.assert_matches(name, 0, tmp_path / name)


def test_compiled_workers_match_the_originals_run(processes, tmp_path):
    trajectories.prepare("sync_replicas", 0, tmp_path)
    script = ["-m", "tests.learning.trajectories", "sync_replicas", str(tmp_path), "jit_compile=1"]
    for task in processes.cluster(script):
        assert "the train step" not in task.finish()
    trajectories.assert_matches("sync_replicas", 0, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("net", ["tiny", "in_python"])
def test_workers_learn_the_same_whether_xla_takes_their_step_or_not(
    net, processes, flags, tmp_path
):
    flags |= {"max_number_of_steps": 4, "model_name": net, "model_options": ""}
    flags |= {"import_module": "tests.acceleration.in_python", "preprocessing_name": "inception"}
    for jit_compile in (False, True):
        more = {"jit_compile": jit_compile, "train_dir": tmp_path / str(jit_compile)}
        command = ["-m", "slimtrain.train_image_classifier", *words(flags | more)]
        outputs = [task.finish() for task in processes.cluster(command)]
    assert [output.count("runs uncompiled") for output in outputs] == [net == "in_python"] * 2
    assert_same_tensors(saved(tmp_path / "True"), saved(tmp_path / "False"), 1e-5)


def test_a_job_survives_a_signal_and_a_kill_bit_for_bit(processes, flags, tmp_path):
    flags |= {"save_interval_steps": 10, "max_number_of_steps": 10**6}
    chief, worker = processes.cluster(trainer(flags))
    chief.wait_for("step 20/")
    worker.process.send_signal(signal.SIGTERM)
    outputs = [task.finish(128 + signal.SIGTERM) for task in (chief, worker)]
    stopped_at = latest_step(flags)
    assert all(f"Stopping on SIGTERM at step {stopped_at}." in output for output in outputs)
    assert (
        "MultiWorkerMirroredStrategy, 1 clone on each of 2 workers. Global batch: 8" in outputs[0]
    )
    assert ["Saved" in output for output in outputs] == [True, False]

    chief, worker = processes.cluster(trainer(flags))
    chief.wait_for(f"step {stopped_at // 10 * 10 + 30}/")
    chief.process.kill()
    assert "error: lost worker 0 at localhost:" in worker.finish(75)

    flags["max_number_of_steps"] = end = latest_step(flags) + 15
    for folder in (flags["train_dir"], tmp_path / "whole"):
        for task in processes.cluster(trainer(flags, train_dir=folder)):
            task.finish()
    assert_same_tensors(saved(flags["train_dir"]), saved(tmp_path / "whole"))
    steps = [line["step"] for line in logged(flags["train_dir"])]
    assert steps == sorted(set(steps))

    # One process takes over from the two.
    train_image_classifier.main(words(flags | {"max_number_of_steps": end + 1}))
    assert latest_step(flags) == end + 1


def test_workers_that_share_batch_norm_learn_what_two_clones_do(processes, flags, tmp_path):
    flags |= {"max_number_of_steps": 8, "sync_batch_norm": True, "eval_every_n_steps": 4}
    for task in processes.cluster(trainer(flags)):
        task.finish()
    clones = {"train_dir": tmp_path / "clones", "num_clones": 2, "clone_on_cpu": True}
    train_image_classifier.main(words(flags | clones))
    assert_same_tensors(saved(flags["train_dir"]), saved(tmp_path / "clones"), 1e-5)


def test_workers_on_gpus_take_one_each_reduce_by_nccl_and_share_the_validation(
    processes, flags, tmp_path
):
    flags |= {"max_number_of_steps": 6, "eval_every_n_steps": 6, "moving_average_decay": ""}
    flags |= {"import_module": "tests.model_deploy.witness", "recalibrate_batch_norm": False}
    command = ["-m", "slimtrain.train_image_classifier", *words(flags)]
    outputs = [task.finish() for task in processes.cluster(command, PRETENDED_GPUS="2")]
    assert "Computing on 1 GPU (Pretended) in each worker, joined by NCCL." in outputs[0]
    assert "Training multiplies in TF32." in outputs[0]
    for worker, output in enumerate(outputs):
        assert f"witness: GPUs ['/physical_device:GPU:{worker}'] that grow" in output
        assert "witness: reduced by {b'nccl'}" in output
        assert f"witness: scored {list(range(worker, 15, 2))}" in output
    places = {"checkpoint_path": flags["train_dir"] / "best", "eval_dir": tmp_path}
    alone = tasks.evaluate(**places, dataset_dir=flags["dataset_dir"])
    assert logged(flags["train_dir"])[-1]["validation/Accuracy"] == alone["Accuracy"]


def test_workers_with_other_flags_are_refused_at_the_start(processes, flags):
    hosts = ",".join(loopback_cluster(2)["worker"])
    job = [
        processes.start(trainer(flags, worker_hosts=hosts, task=i, learning_rate=rate))
        for i, rate in enumerate((0.1, 0.2))
    ]
    for task in job:
        assert "--learning_rate: 0.1 on the chief, 0.2 on worker 1" in task.finish(1)
    assert not (flags["train_dir"] / "run.yaml").exists()


def test_workers_with_other_data_are_refused_at_the_start(processes, flags):
    cluster = loopback_cluster(2)
    folders = flags["dataset_dir"] / "train", flags["dataset_dir"] / "validation"
    for task in [
        processes.task(trainer(flags, dataset_dir=folder), cluster, "worker", i)
        for i, folder in enumerate(folders)
    ]:
        assert "the same --dataset_dir" in task.finish(1)
