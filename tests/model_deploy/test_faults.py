"""What befalls one process, as its user sees it."""

import random
import resource
import shutil
import signal
import time

import pytest

from slimtrain import checkpoints, train_image_classifier
from tests.model_deploy.processes import trainer
from tests.support import assert_same_tensors, refusal, saved, words


def test_a_second_run_is_refused_until_ctrl_c_has_saved_the_first(processes, flags, capfd):
    first = processes.start(trainer(flags), is_fresh=True)
    first.wait_for("step 10:")
    assert str(first.process.pid) in refusal(train_image_classifier, flags, capfd)
    first.process.send_signal(signal.SIGINT)
    lines = first.finish(128 + signal.SIGINT).splitlines()
    # Nothing of TensorFlow's own comes before or after.
    assert lines[0].startswith("Reading ")
    assert lines[-1] == f"Saved {checkpoints.latest_checkpoint(flags['train_dir'])}."
    assert not any("\r" in line for line in lines)


def test_a_full_disk_harms_no_checkpoint(processes, flags):
    flags |= {"model_name": "lenet", "train_image_size": 8, "max_number_of_steps": 1}
    train_image_classifier.main(words(flags))
    before = saved(flags["train_dir"])
    task = processes.start(trainer(flags, max_number_of_steps=2))
    resource.prlimit(task.process.pid, resource.RLIMIT_FSIZE, (10**6, 10**6))
    assert "error: cannot write" in task.finish(1)
    assert_same_tensors(saved(flags["train_dir"]), before)


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_ends_as_an_uninterrupted_one(
    processes, flags, tmp_path
):
    # With a save after every step, a save is under way for most of the time.
    flags |= {"save_interval_steps": 1, "max_number_of_steps": 10**6, "log_every_n_steps": 1}
    moments = random.Random(0)
    for lines in (4, 0, 4, 4, 4):
        task = processes.start(trainer(flags))
        task.wait_for("Strategy")
        task.go_on(lines)
        time.sleep(moments.uniform(0, 0.5))
        task.process.kill()
        task.finish(-signal.SIGKILL)
    reached = checkpoints.open_checkpoint(flags["train_dir"]).global_step
    assert reached >= 4
    flags["max_number_of_steps"] = reached + 5
    train_image_classifier.main(words(flags))
    killed = shutil.move(flags["train_dir"], tmp_path / "killed")
    train_image_classifier.main(words(flags | {"save_interval_steps": 10**6}))
    assert_same_tensors(saved(killed), saved(flags["train_dir"]))
