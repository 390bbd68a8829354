"""DeepLab's trainer on a cluster."""

import pytest

from examples import make_shapes
from slimtrain import train_segmentation
from tests.support import assert_same_tensors, saved, words
from tests.tasks.segmentation.support import tiny_flags

pytestmark = pytest.mark.slow
TRAINER = ["-m", "slimtrain.train_segmentation"]


@pytest.fixture
def flags(tmp_path):
    shapes = make_shapes.write(tmp_path / "shapes", 8, 2, (49, 41))
    return tiny_flags(shapes, tmp_path / "run") | {"recalibrate_batch_norm": False}


def test_two_workers_train_as_two_clones_with_twice_the_batch(processes, flags, tmp_path):
    watching = {"eval_every_n_steps": 3, "save_summaries_images": True}
    tasks = processes.cluster([*TRAINER, *words(flags | watching)])
    chief, _ = (task.finish() for task in tasks)
    assert "1 clone on each of 2 workers. Global batch: 8" in chief
    assert "Validation at step 6" in chief
    clones = {"num_clones": 2, "clone_on_cpu": True, "train_batch_size": 8}
    train_segmentation.main(words(flags | clones | {"train_logdir": tmp_path / "clones"}))
    assert_same_tensors(saved(flags["train_logdir"]), saved(tmp_path / "clones"), 1e-5)


def test_a_parameter_server_holds_the_variables(processes, flags):
    chief, *_ = processes.cluster([*TRAINER, *words(flags)], workers=1, servers=1)
    assert "ParameterServerStrategy" in chief.finish()
    assert saved(flags["train_logdir"])["global_step"] == 6
