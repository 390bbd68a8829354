"""The input of a compiled step: small integers from the host, and the rest within the step."""

import numpy as np
import pytest
import tensorflow as tf

from slimtrain import internals
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.preprocessing import inception
from slimtrain.tasks.classification import augmentation
from slimtrain.tasks.replicas import Replicas
from tests.acceleration import steps
from tests.acceleration.test_kernels import faults_of
from tests.support import REFERENCE

DATA = {"classification": REFERENCE / "datasets/flowers"}
FLAGS = {"model_name": "tiny", "train_image_size": 20, "batch_size": 6}
MIXED = {"mixup_alpha": 0.5, "cutmix_alpha": 1, "randaugment_magnitude": 5}


@pytest.fixture
def on_a_gpu(monkeypatch):
    def switch():
        config = DeploymentConfig(standalone=True)
        config.gpus = ["a GPU"]
        monkeypatch.setattr(DeploymentConfig, "hardware", "")
        monkeypatch.setattr(Replicas, "rehearse", lambda options: Replicas(config, 1, 1))

    return switch


@pytest.mark.parametrize(
    ("flags", "level"),
    [
        ({"preprocessing_name": "inception"}, 2 / 255),
        ({"preprocessing_name": "inception", "augmentation": "crop_and_flip"} | MIXED, 2 / 255),
        ({"preprocessing_name": "vgg"}, 1),
        ({"preprocessing_name": "densenet", "augmentation": "none"}, 0.017),
    ],
)
def test_the_stages_give_the_hosts_batch_and_only_an_accelerator_rounds(flags, level, on_a_gpu):
    def batch_of(**more):
        task, sent = steps.task_and_batch("classification", DATA, **FLAGS | flags | more)
        finish = tf.function(
            lambda x: augmentation.on_device(task.net, x, task.targets.count), jit_compile=True
        )
        return task, sent, finish(sent)

    _, expected, _ = batch_of()
    _, sent, exact = batch_of(jit_compile=True)
    assert (sent["image"].dtype, sent.keys() > expected.keys()) == (tf.float32, True)
    on_a_gpu()
    task, sent, rounded = batch_of()
    assert sent["image"].dtype == tf.uint8
    # Saturation spreads the rounding of two channels by up to 1.5.
    for found, levels in ((exact, 1e-3), (rounded, 1.0)):
        assert found.keys() == expected.keys()
        np.testing.assert_allclose(found["image"], expected["image"], atol=levels * level)
        np.testing.assert_allclose(found["label"], expected["label"], atol=1e-6)
    graph = (
        tf.function(lambda x: task.run.step(x), autograph=False).get_concrete_function(sent).graph
    )
    assert not {(op.type, x) for op in internals.operations(graph) for x in faults_of(op)}


def test_mixing_stays_on_the_host_when_a_batch_is_taken_in_parts(on_a_gpu):
    on_a_gpu()
    flags = FLAGS | {"preprocessing_name": "vgg", "gradient_accumulation_steps": 2}
    task, batch = steps.task_and_batch("classification", DATA, **flags, jit_compile=False)
    assert (batch["image"].dtype, np.isfinite(task.run.step(batch)["total_loss"])) == (
        tf.uint8,
        True,
    )
    assert steps.task_and_batch("classification", DATA, **flags | MIXED)[1].keys() == {
        "image",
        "label",
    }


def test_saturation_is_tensorflows_beyond_the_range_of_pixels_too():
    images = np.random.RandomState(0).uniform(-0.13, 1.13, (3, 30, 30, 3)).astype("f")
    images[:, :5], images[:, 5:10] = images[:, :5, :, :1], -np.abs(images[:, 5:10]) / 9
    factors = np.float32([0.5, 1, 1.5])
    expected = list(map(tf.image.adjust_saturation, images, factors))
    found = inception._saturated(images, factors[:, None, None, None])
    np.testing.assert_allclose(found, expected, atol=2e-6)
