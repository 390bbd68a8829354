"""Epochs, AdamW, augmentation, class weights, frozen batch norm, early stopping, the dry run."""

import json
import shutil

import numpy as np
import pytest
import yaml

from slimtrain import checkpoints, datasets, eval_image_classifier
from slimtrain import train_image_classifier as program
from slimtrain.learning.recalibration import RAW_SUFFIX
from slimtrain.tasks import class_weights
from tests import tiny
from tests.support import assert_same_tensors, logged, refusal, saved, words


def train(flags, **changes):
    program.main(words(flags | changes))


def recorded(folder):
    return yaml.safe_load((folder / "run.yaml").read_text())["flags"]


def validated(folder):
    return [line["step"] for line in logged(folder) if "validation/Accuracy" in line]


@pytest.fixture
def flags(tiny_flags, tmp_path):
    """With no length."""
    return {k: v for k, v in tiny_flags.items() if k != "max_number_of_steps"} | {
        "train_dir": tmp_path / "run"
    }


def test_a_run_with_every_method_resumes_bit_for_bit(flags, tmp_path):
    clones = {"num_clones": 2, "clone_on_cpu": True}
    flags |= {"optimizer": "adamw", "weight_decay": 4e-5, "class_weights": "red=3"}
    flags |= {"mixup_alpha": 0.4, "cutmix_alpha": 1, "randaugment_magnitude": 9}
    flags |= {"augmentation": "crop_and_flip", "learning_rate_decay_type": "cosine"}
    train(flags | clones, num_epochs=3, warmup_epochs=1, save_interval_steps=2, log_every_n_steps=1)
    # Two clones take 24 images in a step and a half.
    rates = [line["learning_rate"] for line in logged(flags["train_dir"])]
    np.testing.assert_allclose(rates, [0, 0.05, 0.1, 0.075, 0.025], rtol=1e-5)
    (parts := tmp_path / "parts").mkdir()
    for path in [*flags["train_dir"].glob("model.ckpt-2.*"), flags["train_dir"] / "run.yaml"]:
        shutil.copy(path, parts)
    train(clones, train_dir=parts)
    assert_same_tensors(saved(parts), saved(flags["train_dir"]))


def test_each_method_changes_the_first_loss(flags, tmp_path):
    methods = [{}, {"mixup_alpha": 4}, {"cutmix_alpha": 4}, {"class_weights": "1,2,3"}]
    methods += [{"augmentation": "none"}, {"augmentation": "shift"}]
    methods += [{"augmentation": "none", "randaugment_magnitude": 9, "randaugment_layers": 1}]
    flags |= {"max_number_of_steps": 1, "recalibrate_batch_norm": False, "save_summaries_secs": 0}
    for i, method in enumerate(methods):
        train(flags | method, train_dir=tmp_path / str(i))
    assert len({logged(tmp_path / str(i))[0]["total_loss"] for i in range(len(methods))}) == 7


def test_adamw_has_its_own_defaults_and_no_term_in_the_loss(flags):
    folder = flags["train_dir"]
    train(flags, optimizer="adamw", num_epochs=0.5)
    (line,) = logged(folder)
    assert (line["step"], line["total_loss"]) == (2, line["cross_entropy"])
    assert (recorded(folder)["weight_decay"], recorded(folder)["opt_epsilon"]) == (0.01, 1e-8)
    train(flags, optimizer="rmsprop", num_epochs=1)
    line = logged(folder)[-1]
    assert line["step"] == 3
    assert line["total_loss"] > line["cross_entropy"]
    assert (recorded(folder)["weight_decay"], recorded(folder)["opt_epsilon"]) == (4e-5, 1)


def test_the_new_head_takes_a_longer_step(flags, tiny_run, tmp_path):
    flags |= {"checkpoint_path": tiny_run, "checkpoint_exclude_scopes": "Tiny/Logits"}
    train(flags, optimizer="adamw", weight_decay=0, head_rate_multiplier=5, max_number_of_steps=1)
    before, after = saved(tiny_run), saved(flags["train_dir"])
    # Adam's first step is the rate itself.
    np.testing.assert_allclose(np.abs(after["Tiny/Logits/biases"]), 0.5, rtol=1e-3)
    moves = np.abs(after["Tiny/conv1/weights"] - before["Tiny/conv1/weights"])
    assert np.median(moves) == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize("resumes", [False, True])
def test_frozen_batch_norm_keeps_the_statistics_that_evaluation_saw(
    resumes, flags, tiny_run, tmp_path, capfd
):
    folder = flags["train_dir"]
    if resumes:
        shutil.copytree(tiny_run, folder)
    train(flags, checkpoint_path=tiny_run, freeze_batch_norm=True, max_number_of_steps=42)
    before, after = saved(tiny_run), saved(folder)
    assert not any(name.endswith(RAW_SUFFIX) for name in after)
    for name, stays in [("moving_mean", True), ("moving_variance", True), ("gamma", False)]:
        name = f"Tiny/conv1/BatchNorm/{name}"
        assert np.array_equal(after[name], before[name]) == stays
    places = {"checkpoint_path": folder, "eval_dir": tmp_path, "dataset_dir": flags["dataset_dir"]}
    eval_image_classifier.main(words(places))
    assert "statistics lag" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("balanced", [4 / 9 * 3 / 2, 2, 1]),
        ("1, 0.5,2e1", [1, 0.5, 20]),
        ("a, b=2 , x=1=0", [2, 0, 1]),
        ("花=3", [1, 1, 3]),
    ],
)
def test_class_weights_in_each_form(text, weights):
    source = datasets.Source([0] * 4, "", labels=[0, 0, 0, 1], class_names=["a, b", "x=1", "花"])
    assert class_weights.resolve(text, source) == pytest.approx(weights)


def test_early_stopping_holds_across_resumes(flags, tmp_path, capfd):
    # Nothing is learned, so the first validation stays the best.
    flags |= {"learning_rate": 0, "augmentation": "none", "batch_size": 24}
    flags |= {"eval_every_n_steps": 2, "early_stopping_patience": 2, "max_number_of_steps": 30}
    folder, parts = flags["train_dir"], tmp_path / "parts"
    train(flags)
    assert "Stopping early at step 6" in capfd.readouterr().err
    assert validated(folder) == [2, 4, 6]
    assert any(name.endswith(RAW_SUFFIX) for name in saved(folder))

    train(flags, train_dir=parts, max_number_of_steps=3)
    train(flags, train_dir=parts)
    assert_same_tensors(saved(parts), saved(folder))

    capfd.readouterr()
    train({"train_dir": folder})
    assert "this run stopped early, since Accuracy" in capfd.readouterr().err
    assert saved(folder)["global_step"] == 6
    places = {"checkpoint_path": folder, "eval_dir": folder, "dataset_dir": flags["dataset_dir"]}
    eval_image_classifier.main(words(places | {"follow": True, "follow_timeout_secs": 5}))
    assert "The run has stopped" in capfd.readouterr().err
    train({"train_dir": folder, "early_stopping_patience": 3})
    assert validated(folder) == [2, 4, 6, 8]


def test_a_held_back_share_is_what_validation_and_evaluation_score(flags, tmp_path, capfd):
    data = tiny.write_photos(tmp_path / "data", [("all", 10)]) / "all"
    flags |= {"dataset_dir": data, "max_number_of_steps": 2, "eval_every_n_steps": 2}
    train(flags, validation_fraction=0.3)
    held = datasets.open_split(data, "validation", validation_fraction=0.3).num_examples
    assert f"left for training, {30 - held} images" in capfd.readouterr().err

    def scored(**changes):
        places = {"checkpoint_path": flags["train_dir"], "eval_dir": tmp_path, "dataset_dir": data}
        eval_image_classifier.main(words(places | changes))
        return json.loads((tmp_path / "metrics.json").read_text())["examples"]

    assert scored() == held
    assert scored(validation_fraction=0, trained_images="score") == 30
    assert scored(dataset_dir=shutil.copytree(data, tmp_path / "copy")) == held
    assert "--validation_fraction=0.3" in refusal(
        program, flags | {"validation_fraction": 0}, capfd
    )


def test_a_dry_run_prints_the_plan_and_touches_nothing(flags, tiny_run, capfd):
    flags |= {"checkpoint_path": tiny_run, "trainable_scopes": "Tiny/Logits", "dry_run": True}
    cluster = {"worker_hosts": "localhost:1,localhost:2", "task": 1}
    train(flags | cluster, num_epochs=4, eval_every_n_steps=3)
    plan = capfd.readouterr().out
    for said in ("24 images", "Model: tiny", "2 workers. Global batch: 16", "Training 21 of"):
        assert said in plan
    for said in ("6 steps, which is 4 epochs", "every 3 steps", "15 images", "Restored"):
        assert said in plan
    assert "checkpoint [3,3,3,4]" in refusal(program, flags | {"use_grayscale": True}, capfd)
    assert not flags["train_dir"].exists()


def test_a_dry_run_needs_no_lock_and_is_not_recorded(tiny_run, capfd):
    assert "dry_run" not in recorded(tiny_run)
    with checkpoints.locked(tiny_run):
        before = {path: path.stat().st_mtime_ns for path in tiny_run.iterdir()}
        train({"train_dir": tiny_run, "dry_run": True, "num_epochs": 20})
        assert {path: path.stat().st_mtime_ns for path in tiny_run.iterdir()} == before
    assert f"would resume from {tiny_run}/model.ckpt-40" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"num_epochs": 1, "max_number_of_steps": 3}, "Drop one"),
        ({"learning_rate_decay_type": "cosine"}, "--num_epochs"),
        ({"learning_rate_decay_type": "cosine", "num_epochs": 1, "warmup_epochs": 2}, "warm-up"),
        ({"early_stopping_patience": 2}, "--eval_every_n_steps"),
        ({"mixup_alpha": 1, "batch_size": 1}, "--batch_size"),
        ({"randaugment_magnitude": 30}, "at most 10"),
        ({"freeze_batch_norm": True}, "--checkpoint_path"),
        ({"freeze_batch_norm": True, "checkpoint_path": ".", "sync_batch_norm": True}, "Drop one"),
        ({"head_rate_multiplier": 2}, "--checkpoint_exclude_scopes"),
        ({"validation_fraction": 0.2}, "its own held-out split"),
        ({"class_weights": "1,2"}, "3 classes"),
        ({"class_weights": "gren=2"}, "green"),
        ({"class_weights": "red=1,red=2"}, "Keep one"),
        ({"class_weights": "red=1,blue"}, "'blue'"),
        ({"class_weights": "1,-1,nan"}, "'-1'"),
        ({"class_weights": "0,0,0"}, "all 0"),
        ({"preset": "finetune"}, "--checkpoint_path"),
    ],
)
def test_a_conflict_is_refused_before_anything_is_written(
    changes, said, flags, tiny_run, capfd, monkeypatch
):
    monkeypatch.chdir(tiny_run)
    assert said in refusal(program, flags | changes, capfd)
    assert not list(flags["train_dir"].glob("[!.]*"))
