"""What keeps a device busy, and what it computes in. Two logical CPUs stand for two GPUs."""

import math
import types

import numpy as np
import pytest
import tensorflow as tf

from slimtrain import evaluation, learning, optimizers, tasks
from slimtrain.export import comparison
from slimtrain.learning import reporter
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.tasks.class_task import ClassTask
from slimtrain.tasks.classification.classifier import Classifier
from tests.acceleration import pretend, steps
from tests.learning.test_loop import ONES, counter, steps_saved
from tests.learning.test_stopping import wait_until
from tests.support import logged
from tests.tasks.every_task import FLAGS

is_tf32_allowed = tf.config.experimental.tensor_float_32_execution_enabled


def cloned_counter():
    config = DeploymentConfig(2, clone_on_cpu=True)
    with config.scope():
        w = tf.Variable(0.0)
    update = learning.Update(optimizers.GradientDescent(1.0))
    return learning.create_train_step({"w": w}, lambda x: w * x, update, config=config)


@pytest.mark.parametrize("steps_per_execution", [1, 3])
def test_each_clones_batch_is_on_its_device_before_the_step(steps_per_execution, monkeypatch):
    step, sent, identity = cloned_counter(), [], tf.identity

    def look(run):
        assert [x.device[-5:] for x in step.last_groups[-1]] == ["CPU:0", "CPU:1"]
        wait_until(lambda: 2 * run.global_step + 4 in sent)

    monkeypatch.setattr(
        tf, "identity", lambda x: (tf.executing_eagerly() and sent.append(int(x)), identity(x))[1]
    )
    data = tf.data.Dataset.range(1, 99, output_type=tf.float32)
    arguments = {"steps_per_execution": steps_per_execution, "hooks": [learning.Hook(look, 3)]}
    learning.train(step, data, None, number_of_steps=6, **arguments)
    assert step.variables["w"].numpy() == -sum(range(1, 13)) / 2


def test_a_fault_in_a_batch_that_was_sent_ahead_waits_for_its_step(tmp_path):
    data = tf.data.Dataset.from_tensor_slices([1, 1, 1, 1, math.nan, 1])
    with pytest.raises(tf.errors.InvalidArgumentError):
        checked = data.map(lambda x: tf.debugging.check_numerics(x, ""))
        learning.train(cloned_counter(), checked, tmp_path)
    assert steps_saved(tmp_path) == [2]


def test_the_host_reads_nothing_back_between_two_lines_of_the_log(tmp_path, monkeypatch):
    step, events = counter(), []
    run, tensor = step.run, type(tf.constant(0))
    monkeypatch.setattr(step, "run", lambda groups: events.append("S") or run(groups))
    monkeypatch.setattr(tensor, "_numpy", lambda x, f=tensor._numpy: events.append("r") or f(x))
    learning.train(step, ONES, tmp_path, number_of_steps=10, log_every_n_steps=5)
    assert "".join(events).replace("r", " ").split() == ["SSSSS"] * 2
    assert [(x["step"], x["total_loss"]) for x in logged(tmp_path)] == [(5, -4), (10, -9)]


def test_a_loss_that_is_read_late_is_still_named_by_its_step(tmp_path):
    with pytest.raises(learning.DivergedError, match="NaN at step 2"):
        learning.train(counter(), [1.0, math.nan, *[1.0] * 50], tmp_path, log_every_n_steps=99)
    assert steps_saved(tmp_path) == []


@pytest.mark.parametrize("tf32", [True, False])
def test_clones_validate_with_the_saved_statistics_in_full_float32(
    tf32, tiny_flags, tmp_path, monkeypatch
):
    seen, measure, run = {"devices": set()}, Classifier.measure, learning.TrainStep.run

    def measuring(task, batch):
        results = measure(task, batch)
        seen["devices"].add(results["probability"].device[-5:])
        return results

    def scores(task, measured, source, scores=ClassTask.scores):
        seen["probabilities"] = measured["probability"]
        return scores(task, measured, source)

    def running(step, groups):
        seen["tf32"] = is_tf32_allowed()
        return run(step, groups)

    monkeypatch.setattr(Classifier, "measure", measuring)
    monkeypatch.setattr(ClassTask, "scores", scores)
    monkeypatch.setattr(learning.TrainStep, "run", running)
    flags = tiny_flags | {"max_number_of_steps": 3, "recalibrate_batch_norm": False, "tf32": tf32}
    clones = 2 if tf32 else 1
    best = tasks.train(
        "classification", **flags, train_dir=tmp_path, num_clones=clones, eval_every_n_steps=3
    ).best
    validated = dict(seen, devices=len(seen["devices"]))
    assert (validated["devices"], validated["tf32"], is_tf32_allowed()) == (clones, tf32, True)
    tasks.evaluate(checkpoint_path=best, dataset_dir=flags["dataset_dir"], eval_dir=tmp_path / "e")
    np.testing.assert_allclose(validated["probabilities"], seen["probabilities"], atol=1e-6)


def test_scoring_allows_no_tf32():
    inference = evaluation.Inference(lambda x: tf.numpy_function(is_tf32_allowed, [], tf.bool))
    assert list(inference([tf.ones(2)])) == [False]
    assert is_tf32_allowed()


def test_an_export_is_checked_on_the_cpu_which_has_no_tf32(tiny_run, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(comparison, "compare", lambda *_: seen.append((tf.ones(1) * 2).device))
    with tf.device("CPU:1"):
        tasks.export(checkpoint_path=tiny_run, output_file=tmp_path / "frozen.pb")
    assert [device[-5:] for device in seen] == ["CPU:0"]


@pytest.mark.slow
def test_a_tpu_gets_each_size_of_image_as_a_program_that_xla_compiles(tmp_path, monkeypatch):
    flags = FLAGS["segmentation"] | {"train_crop_size": 9}
    task, _ = steps.task_and_batch("segmentation", steps.write_data(tmp_path), **flags)
    shapes = [(1, 9, 9, 3)] * 3 + [(1, 9, 17, 3)]
    random = np.random.default_rng(0)
    batches = [tf.constant(random.uniform(0, 255, shape), tf.float32) for shape in shapes]
    traced = []

    def label(images):
        traced.append(tuple(images.shape))
        return tf.function(task.outputs, jit_compile=True)(images)["probabilities"]

    with pretend.tpu(cores=2):
        config = DeploymentConfig(tpu="local")
        # The strategy's own `run` needs the hardware.
        monkeypatch.setattr(config, "on_clones", lambda f, group: [f(batch) for batch in group])
        results = list(evaluation.Inference(label, config, any_size=True)(batches))
    assert traced == [(1, 9, 9, 3)] * 2 + [(1, 9, 17, 3)] * 2
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_allclose(result, task.outputs(batch)["probabilities"], atol=1e-3)


@pytest.mark.parametrize(
    ("fetching", "stepping", "reading", "lines"), [(2, 2, 0, 1), (1, 9, 0, 0), (6, 1, 3, 0)]
)
def test_the_log_says_once_that_the_input_holds_the_step_back(
    fetching, stepping, reading, lines, monkeypatch, capfd
):
    """In the last case a GPU is still at work while the host fetches."""
    clock, step = [0.0], counter()

    def taking(seconds, result):
        clock[0] += seconds
        return result

    class Loss:
        def __float__(self):
            return taking(reading, 1.0)

    monkeypatch.setattr(reporter, "time", types.SimpleNamespace(perf_counter=lambda: clock[0]))
    run = step.run
    monkeypatch.setattr(step, "run", lambda groups: taking(stepping, run(groups) and Loss()))
    learning.train(step, (taking(fetching, 1.0) for _ in range(30)), None)
    said = capfd.readouterr().err
    assert said.count("The input holds the step back") == said.count("waited for 50%") == lines
