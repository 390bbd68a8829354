import json
import shutil

import numpy as np
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from slimtrain import eval_image_classifier
from slimtrain import train_image_classifier as program
from tests import tiny
from tests.support import REFERENCE, assert_same_tensors, logged, refusal, saved, words


def train(flags, **changes):
    program.main(words(flags | changes))


def record(folder):
    return yaml.safe_load((folder / "run.yaml").read_text())


def test_a_run_leaves_its_record_its_log_and_its_events(tiny_run):
    run = record(tiny_run)
    assert (run["format_version"], run["class_names"]) == (3, ["blue", "green", "red"])
    assert run["flags"]["model_name"] == "tiny"
    lines = logged(tiny_run)
    assert [line["step"] for line in lines] == [10, 20, 30, 40]
    assert lines[-1]["cross_entropy"] < 0.5 * np.log(3)
    # 24 images in batches of 8 decay the rate every 6 steps.
    assert lines[0]["learning_rate"] == pytest.approx(0.1 * 0.94)
    events = EventAccumulator(str(tiny_run)).Reload()
    assert len(events.Tensors("total_loss")) == 4
    assert events.Histograms("Tiny/conv1/weights")[0].histogram_value.num == 3 * 3 * 3 * 4


@pytest.mark.parametrize("clones", [1, 2])
def test_a_stopped_run_ends_with_the_bits_of_an_uninterrupted_one(clones, tiny_flags, tmp_path):
    flags = tiny_flags | {"model_options": "dropout_keep_prob=0.7", "moving_average_decay": 0.9}
    flags |= {"num_clones": clones, "clone_on_cpu": True, "max_number_of_steps": 7}
    train(flags, train_dir=tmp_path / "whole")
    train(flags, train_dir=tmp_path / "parts", max_number_of_steps=4)
    train(flags, train_dir=tmp_path / "parts")
    assert_same_tensors(saved(tmp_path / "parts"), saved(tmp_path / "whole"))


def test_the_record_of_a_run_repeats_it_and_resumes_it(tiny_flags, tmp_path, capfd):
    flags = {name: value for name, value in tiny_flags.items() if name != "seed"}
    train(flags, train_dir=tmp_path / "a", max_number_of_steps=2)
    train({"train_dir": tmp_path / "a", "max_number_of_steps": 4})
    assert "--optimizer=momentum" in capfd.readouterr().err
    train({"config": tmp_path / "a" / "run.yaml", "train_dir": tmp_path / "b"})
    assert_same_tensors(saved(tmp_path / "b/model.ckpt-4"), saved(tmp_path / "a/model.ckpt-4"))


def test_fine_tuning_moves_the_head_and_the_statistics_alone(tiny_run, tiny_flags, tmp_path, capfd):
    two = tiny.write_photos(tmp_path / "two", colours={"dark": (9, 9, 9), "light": (240,) * 3})
    flags = tiny_flags | {"dataset_dir": two, "train_dir": tmp_path, "checkpoint_path": tiny_run}
    message = refusal(program, flags, capfd)
    assert "3 classes" in message
    assert "--checkpoint_exclude_scopes=Tiny/Logits" in message

    flags |= dict.fromkeys(("checkpoint_exclude_scopes", "trainable_scopes"), "Tiny/Logits")
    train(flags, max_number_of_steps=2, preprocessing_name="inception")
    assert "trained with --preprocessing_name=lenet" in capfd.readouterr().err
    before, after = saved(tiny_run), saved(tmp_path)
    body = [name for name in before.keys() & after.keys() if name.startswith("Tiny/conv1")]
    moved = [name for name in body if not np.array_equal(before[name], after[name])]
    assert moved
    assert all("moving_" in name for name in moved)

    train(flags, max_number_of_steps=3)
    output = capfd.readouterr().err
    assert "Ignoring --checkpoint_path" in output
    assert "Resuming from" in output


def test_validation_keeps_the_best_and_leaves_training_as_it_was(tiny_flags, tmp_path):
    flags = tiny_flags | {"max_number_of_steps": 9, "moving_average_decay": 0.9}
    train(flags, train_dir=tmp_path / "plain")
    train(flags, train_dir=tmp_path / "run", eval_every_n_steps=2)
    assert_same_tensors(saved(tmp_path / "run"), saved(tmp_path / "plain"))
    lines = [line for line in logged(tmp_path / "run") if "validation/Accuracy" in line]
    assert [line["step"] for line in lines] == [2, 4, 6, 8, 9]
    best = max(lines, key=lambda line: line["validation/Accuracy"])
    places = {"checkpoint_path": tmp_path / "run" / "best", "eval_dir": tmp_path}
    places |= {"dataset_dir": flags["dataset_dir"], "moving_average_decay": 0.9}
    eval_image_classifier.main(words(places))
    scored = json.loads((tmp_path / "metrics.json").read_text())
    assert (scored["global_step"], scored["Accuracy"]) == (
        best["step"],
        best["validation/Accuracy"],
    )


@pytest.mark.parametrize(
    ("changes", "decay_steps"),
    [
        ({"dataset_name": "flowers"}, 3320),
        ({}, 10),
        ({"dataset_name": "flowers", "num_examples": 7}, 7),
    ],
)
def test_an_epoch_is_slims_constant_only_under_slims_name(changes, decay_steps, tmp_path, capfd):
    flags = {"dataset_dir": REFERENCE / "datasets" / "flowers", "model_name": "tiny"}
    train(flags | changes, train_dir=tmp_path, batch_size=2, max_number_of_steps=0)
    output = capfd.readouterr().err
    assert f"every {decay_steps} steps" in output
    assert ("the files hold 10" in output) == (decay_steps == 3320)
    assert "Global batch: 2" in output


def test_a_run_that_diverges_keeps_its_last_checkpoint(tiny_run, tmp_path, capfd):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    flags = {"train_dir": folder, "learning_rate": 1e30, "max_number_of_steps": 60}
    assert "model.ckpt-40" in refusal(program, flags, capfd)
    assert_same_tensors(saved(folder), saved(tiny_run))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"dataset_dir": ""}, "--dataset_dir"),
        ({"dataset_dir": "/no/such/folder"}, "does not exist"),
        ({"dataset_split_name": "trian"}, "validation"),
        ({"model_name": "resnet50"}, "resnet_v1_50"),
        ({"model_name": "inception_v3", "train_image_size": 20}, "too small"),
        ({"model_options": "depth=3"}, "dropout_keep_prob"),
        ({"preprocessing_name": "inceptoin"}, "inception"),
        ({"checkpoint_path": "/no/such.ckpt"}, "/no/such.ckpt"),
        ({"trainable_scopes": "Tiny/Logit5"}, "--trainable_scopes"),
        ({"trainable_scopes": "Tiny/Logits,"}, "empty"),
        ({"labels_offset": 1}, "below --labels_offset=1"),
        ({"num_epochs_per_decay": 0.1}, "every 0 steps"),
        ({"batch_size": 0}, "at least 1"),
        ({"master": "grpc://localhost:1"}, "--worker_hosts"),
        ({"worker_replicas": 2}, "TF_CONFIG"),
        ({"num_ps_tasks": 1}, "needs a cluster"),
        ({"sync_batch_norm": True, "gradient_accumulation_steps": 2}, "Leave one of them out"),
        ({"import_module": "no_such_module"}, "PYTHONPATH"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(changes, said, tiny_flags, tmp_path, capfd):
    assert said in refusal(program, tiny_flags | {"train_dir": tmp_path} | changes, capfd)
    assert not list(tmp_path.glob("[!.]*"))


@pytest.mark.parametrize("has_record", [True, False])
def test_the_folder_of_another_net_is_refused_and_left_alone(has_record, tiny_run, tmp_path, capfd):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    if not has_record:
        (folder / "run.yaml").unlink()
    before = {path.name: path.read_bytes() for path in folder.glob("[!.]*")}
    flags = {"train_dir": folder, "dataset_dir": record(tiny_run)["flags"]["dataset_dir"]}
    message = refusal(program, flags | {"model_name": "lenet", "batch_size": 4}, capfd)
    assert "new --train_dir" in message
    assert {path.name: path.read_bytes() for path in folder.glob("[!.]*")} == before


def test_other_classes_of_the_same_number_are_refused(tiny_run, tmp_path, capfd):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    data = tiny.write_photos(tmp_path / "data", colours=dict.fromkeys(("a", "b", "c"), (0, 0, 0)))
    assert "'blue'" in refusal(program, {"train_dir": folder, "dataset_dir": data}, capfd)


def test_a_flag_of_another_optimizer_gets_a_warning(tiny_flags, tmp_path, capfd):
    train(tiny_flags, train_dir=tmp_path, max_number_of_steps=0, adam_beta1=0.5)
    assert "--adam_beta1 has no effect under --optimizer=momentum" in capfd.readouterr().err
