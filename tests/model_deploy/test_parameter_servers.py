import json
import shutil
import signal

from PIL import Image

from slimtrain import eval_image_classifier
from slimtrain.launch import loopback_cluster
from tests.model_deploy.processes import trainer
from tests.support import logged, saved, words


def test_a_job_outlives_a_worker_and_ends_with_its_chief(processes, flags, tmp_path):
    cluster = loopback_cluster(2, 1)
    flags |= {f"{job}_hosts": ",".join(addresses) for job, addresses in cluster.items()}
    flags |= {"num_ps_tasks": 1, "worker_replicas": 2, "max_number_of_steps": 10**6}
    chief, worker, server = (
        processes.start(trainer(flags, job_name=job, task=task))
        for job, task in (("worker", 0), ("worker", 1), ("ps", 0))
    )
    chief.wait_for("step 40/")
    worker.process.kill()
    worker.process.wait()
    lost_at = logged(flags["train_dir"])[-1]["step"]
    chief.go_on(12)
    chief.process.send_signal(signal.SIGTERM)
    assert "ParameterServerStrategy" in chief.finish(128 + signal.SIGTERM)
    assert "The chief has ended" in server.finish()
    assert saved(flags["train_dir"])["global_step"] >= lost_at + 100

    places = {"checkpoint_path": flags["train_dir"], "eval_dir": tmp_path}
    eval_image_classifier.main(words(places | {"dataset_dir": flags["dataset_dir"]}))
    assert json.loads((tmp_path / "metrics.json").read_text())["Accuracy"] > 0.6


def test_tf_config_alone_runs_a_chief_a_worker_and_a_server(processes, flags, tmp_path):
    cluster = loopback_cluster(2, 1)
    cluster["chief"] = [cluster["worker"].pop()]
    # Only Python reads this one, and only the chief runs the job's Python.
    data = shutil.copytree(flags["dataset_dir"], tmp_path / "data")
    Image.new("RGB", (9, 9), "red").save(data / "train" / "red" / "rare.tiff")
    command = trainer(flags, dataset_dir=data, max_number_of_steps=12, eval_every_n_steps=6)
    chief = processes.task(command, cluster, "chief", 0)
    for job in ("worker", "ps"):
        processes.task(command, cluster, job, 0)
    assert "Recalibrating" in chief.finish()
    assert "Each worker reads its own share" in chief.output
    assert "skipping" not in chief.output
    assert saved(flags["train_dir"])["global_step"] == 12


def test_the_loss_of_a_server_ends_the_job_with_its_name(processes, flags):
    chief, server = processes.cluster(trainer(flags), workers=1, servers=1)
    chief.wait_for("step 20:")
    server.process.kill()
    assert "error: lost ps 0 at localhost:" in chief.finish(75)


def test_synchronous_replicas_send_the_servers_home(processes, flags):
    flags |= {"sync_replicas": True, "num_ps_tasks": 1, "max_number_of_steps": 3}
    outputs = [task.finish() for task in processes.cluster(trainer(flags), servers=1)]
    assert all("need no parameter servers" in output for output in outputs)
    # 24 images, batches of 4, two replicas and ten epochs.
    assert "every 30 steps" in outputs[0]
