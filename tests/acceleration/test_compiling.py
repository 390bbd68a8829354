"""Which jobs are compiled, and that they give what the others do."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml
from tensorflow.python.framework import config as tf_config

import slimtrain
from slimtrain import evaluation, learning, legacy, nets, optimizers, tasks
from slimtrain.acceleration import program_cache
from slimtrain.evaluation import cost
from slimtrain.model_deploy import DeploymentConfig, devices, nvidia
from slimtrain.tasks.classification.classifier import Classifier
from tests import tiny
from tests.acceleration import steps
from tests.datasets.test_pipeline import identify, numbered
from tests.support import assert_same_tensors, logged, saved

is_tf32_allowed = tf.config.experimental.tensor_float_32_execution_enabled


@pytest.fixture
def gpu(monkeypatch):
    """The config has a GPU, with these details. All still runs on the CPU."""
    details = {"compute_capability": (9, 0), "memory": 2**36}
    monkeypatch.setattr(devices, "usable_gpus", lambda clones, on_cpu: [] if on_cpu else ["GPU"])
    monkeypatch.setattr(DeploymentConfig, "clone_devices", ())
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: details)
    monkeypatch.setattr(nvidia, "memory_bytes", lambda gpu: details["memory"])
    return details


@pytest.fixture
def compiled(monkeypatch):
    """Gets an item whenever XLA is given a function."""
    keys, kept = [], program_cache.kept
    monkeypatch.setattr(
        program_cache, "kept", lambda key, gpus: keys.append(key) or kept(key, gpus)
    )
    return keys


def planned(flags, **changes):
    return tasks.train("classification", **flags | changes, dry_run=True, verbosity=-2).options


@pytest.mark.parametrize(
    ("changes", "choice"),
    [
        ({"max_number_of_steps": 999}, False),
        ({"max_number_of_steps": 1000}, True),
        ({"max_number_of_steps": 250, "batch_size": 128, "num_epochs_per_decay": 99}, True),
        ({"max_number_of_steps": None}, True),
        ({"max_number_of_steps": None, "jit_compile": False}, False),
        ({"max_number_of_steps": None, "clone_on_cpu": True}, None),
    ],
)
def test_a_job_on_a_gpu_is_compiled_if_it_is_long(changes, choice, gpu, tiny_flags, tmp_path):
    options = planned(tiny_flags, train_dir=tmp_path, **changes)
    assert (options.jit_compile, options.precision) == (choice, "float32")


def test_a_run_keeps_its_choice_when_it_is_extended(gpu, compiled, tiny_flags, tmp_path):
    flags = tiny_flags | {"train_dir": tmp_path}
    tasks.train("classification", **flags | {"max_number_of_steps": 2})
    assert yaml.safe_load((tmp_path / "run.yaml").read_text())["flags"]["jit_compile"] is False
    assert not compiled
    assert planned(flags, max_number_of_steps=5000).jit_compile is False
    assert planned(flags, max_number_of_steps=5000, jit_compile=True).jit_compile


def test_an_uncompiled_step_on_a_gpu_goes_on_if_it_cannot_be_deterministic(gpu, capfd):
    def noisy(x):
        return w * tf.random.uniform([])

    tf.random.set_seed(None)
    w, update = tf.Variable(0.0), learning.Update(optimizers.GradientDescent(1.0))
    for loss, is_deterministic in ((lambda x: w * x, True), (noisy, False)):
        step = learning.create_train_step({"w": w}, loss, update, jit_compile=False)
        step(1.0)
        assert (step.steps_taken, step.compiler.mode) == (1, (False, is_deterministic))
        assert ("may differ from run to run" in capfd.readouterr().err) != is_deterministic
    assert learning.create_train_step({"w": w}, noisy, update).compiler.mode.xla


def test_the_preset_fills_a_gpu_as_far_as_the_run_and_the_memory_allow(gpu, tiny_run, tmp_path):
    data = tiny.write_photos(tmp_path / "data", [("train", 12), ("validation", 2)])
    flags = {"dataset_dir": data, "checkpoint_path": tiny_run, "train_dir": tmp_path / "run"}

    def chosen(**changes):
        options = planned(flags, preset="finetune", **changes)
        return options.batch_size, options.precision, options.jit_compile

    assert chosen(num_epochs=2000) == (128, "mixed_bfloat16", True)
    assert chosen(num_epochs=1000, precision="float32") == (64, "float32", True)
    assert chosen(num_epochs=100, quantize_delay=0) == (32, "float32", False)
    assert chosen(max_number_of_steps=0) == (32, "float32", False)
    each = cost.training_bytes(nets.build("tiny", 3, input_shape=(10, 10, 3)))
    gpu |= {"compute_capability": (7, 5), "memory": 2 * 100 * each}
    assert chosen(num_epochs=2000) == (64, "float32", True)


@pytest.mark.slow
def test_the_preset_learns_compiled_in_bfloat16(gpu, tiny_run, photos, tmp_path):
    flags = {"dataset_dir": photos, "checkpoint_path": tiny_run, "train_dir": tmp_path}
    run = tasks.train("classification", **flags, preset="finetune", num_epochs=10, jit_compile=True)
    assert (run.options.precision, run.best_scores["Accuracy"]) == ("mixed_bfloat16", 1)


def test_a_pass_compiles_one_shape_and_gives_each_example_once(compiled, tmp_path):
    run = evaluation.Pass(
        dict, numbered(tmp_path, 11, {4}), identify, batch_size=4, jit_compile=True
    )
    assert [batch["id"].tolist() for batch in run] == [[0, 1, 2, 3], [5, 6, 7, 8], [9, 10]]
    assert len(compiled) == 1


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_pass_on_a_gpu_is_deterministic_only_if_asked(gpu, deterministic, tmp_path):
    def is_on(batch):
        return {
            "on": tf.numpy_function(lambda: [[tf_config.is_op_determinism_enabled()]], [], tf.bool)
        }

    source = numbered(tmp_path, 1, set())
    run = evaluation.Pass(is_on, source, identify, batch_size=1, deterministic=deterministic)
    assert run.gathered()["on"].item() == deterministic


def test_images_of_many_sizes_are_compiled_for_the_first_few(compiled):
    inference = evaluation.Inference(tf.reduce_sum, any_size=True, jit_compile=True)
    assert list(inference(tf.ones([1, n, 2, 1]) for n in (1, 2, 3, 4, 5, 1))) == [2, 4, 6, 8, 10, 2]
    assert len(compiled) == 3


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (x != "classification")) for x in steps.TASKS],
)
def test_every_task_trains_resumes_and_scores_compiled(name, compiled, tmp_path, capfd):
    data = {"dataset_dir": steps.write_data(tmp_path)[name]}
    flags = steps.TASKS[name] | data | {"seed": 1, "jit_compile": True}
    flags |= {"train_dir": (run := tmp_path / "run"), "max_number_of_steps": 3}
    tasks.train(name, **flags, save_interval_steps=1)
    whole = saved(run)
    for path in [*run.glob("model.ckpt-[23].*"), run / "checkpoint"]:
        path.unlink()
    tasks.train(name, **flags)
    assert_same_tensors(saved(run), whole)
    assert np.isfinite(logged(run)[-1]["total_loss"])

    compiled.clear()
    scoring = data | {"checkpoint_path": run, "eval_dir": tmp_path, "dataset_split_name": "train"}
    plain = {name: x for name, x in tasks.evaluate(**scoring).items() if isinstance(x, float)}
    assert not compiled
    found = tasks.evaluate(**scoring, jit_compile=True)
    assert {name: found[name] for name in plain} == pytest.approx(plain, abs=1e-4)
    assert plain and compiled
    assert "uncompiled" not in capfd.readouterr().err


def test_the_library_computes_in_full_float32_where_it_promises_the_same_numbers(
    tiny_run, monkeypatch
):
    def note(x):
        allowed.append(is_tf32_allowed())
        return x

    allowed, outputs = [], Classifier.outputs
    with slimtrain.full_float32():
        note(0)
    model = keras.Sequential([keras.Input([1]), keras.layers.Lambda(note, output_shape=(1,))])
    legacy.compare(model, model, tf.ones([1, 1]))

    def noting(task, x):
        return outputs(task, tf.ensure_shape(tf.numpy_function(note, [x], x.dtype), x.shape))

    monkeypatch.setattr(Classifier, "outputs", noting)
    tasks.load(checkpoint_path=tiny_run).outputs(tf.ones([1, 10, 10, 3]))
    slimtrain.create_encoder(None, tiny_run)([np.zeros((10, 10, 3), np.uint8)])
    assert (allowed, is_tf32_allowed()) == ([False] * 5, True)
