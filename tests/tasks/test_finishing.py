"""A run is finished only when all that it owes is written, and only for its own flags and data."""

import contextlib
import json
import shutil
import threading

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from examples import make_shapes
from slimtrain import tasks
from slimtrain.errors import UserError
from slimtrain.storage import files
from slimtrain.tasks import validation
from tests import tiny
from tests.support import assert_same_tensors, logged, saved
from tests.tasks.every_task import FLAGS


@pytest.fixture
def data(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "data")


@pytest.fixture
def commands(data, tiny_run, tmp_path):
    usual = {"dataset_dir": data, "train_dir": tmp_path / "run", "seed": 1}
    short = usual | FLAGS["classification"] | {"max_number_of_steps": 3, "eval_every_n_steps": 2}
    short |= {"recalibrate_batch_norm": False, "save_summaries_secs": 0}
    preset = usual | {"checkpoint_path": tiny_run, "preset": "finetune"}
    stopping = {"max_number_of_steps": 9, "early_stopping_patience": 1, "learning_rate": 0}
    return {
        "short": short,
        "head": preset,
        "preset": preset | {"max_number_of_steps": 2, "freeze_batch_norm": False},
        "folds": short | {"dataset_dir": data / "train", "folds": 2, "calibrate": True},
        "stopping": short | stopping | {"save_interval_steps": 2, "eval_every_n_steps": 1},
    }


def train(flags, **changes):
    return tasks.train("classification", **flags | changes)


def results(folder):
    """All that a finished run leaves, but for its times and its events."""
    found = {}
    for path in sorted(x for x in folder.rglob("*") if "best.1" not in x.parts):
        name = str(path.relative_to(folder))
        if path.name == "checkpoint":
            found |= {f"{name} {key}": x for key, x in saved(path.parent).items()}
        elif path.name in ("metrics.json", "folds.json"):
            found[name] = np.array(json.dumps(json.loads(path.read_text())).encode())
        elif path.name in ("fitted.npz", "images.npz"):
            found |= {f"{name} {key}": x for key, x in np.load(path).items()}
        elif path.name == "metrics.jsonl":
            scores = {(x["step"], x.get("validation/Loss")) for x in logged(path.parent)}
            found[name] = np.array(sorted(x for x in scores if x[1] is not None))
    assert not list(folder.rglob("hooks_pending"))
    return {name: np.asarray(x).tobytes() for name, x in found.items()}


def left_by_kills(flags, monkeypatch):
    """Trains, and copies the folder before each change to it: what a kill there would leave."""
    folder, copies, lock = flags["train_dir"], [], threading.RLock()

    def copying(change):
        def changed(path, *arguments, **keywords):
            with lock:
                if str(path).startswith(str(folder)) and tf.io.gfile.exists(path):
                    copies.append(folder.with_name(f"kill{len(copies)}"))
                    with contextlib.suppress(shutil.Error):  # Another thread's file has gone.
                        shutil.copytree(folder, copies[-1])
                return change(path, *arguments, **keywords)

        return changed

    with monkeypatch.context() as patch:
        for module, name in ((tf.io.gfile, "rename"), (tf.io.gfile, "remove"), (files, "append")):
            patch.setattr(module, name, copying(getattr(module, name)))
        train(flags)
    return copies


@pytest.mark.parametrize(
    ("name", "moments"),
    [
        ("short", slice(-10, None, 3)),
        ("head", slice(-10, None, 4)),
        *(
            pytest.param(name, slice(None), marks=pytest.mark.slow, id=f"{name}, every moment")
            for name in ("short", "head", "preset", "folds", "stopping")
        ),
    ],
)
def test_a_run_that_is_killed_at_any_moment_ends_as_an_unbroken_one(
    name, moments, commands, monkeypatch
):
    flags = commands[name]
    copies = left_by_kills(flags, monkeypatch)
    expected = results(flags["train_dir"])
    assert len(copies) > 10 and any("best/metrics.json" in name for name in expected)
    for copy in copies[moments]:
        train(flags, train_dir=copy)
        assert results(copy) == expected, copy.name


@pytest.mark.parametrize(
    ("name", "step", "error"),
    [("short", 2, UserError), ("short", 3, KeyboardInterrupt), ("head", 0, KeyboardInterrupt)],
)
def test_a_validation_that_broke_off_is_made_up_for(name, step, error, commands, monkeypatch):
    flags, validate = commands[name], validation.Validation.__call__

    def breaking(self, run):
        if run.global_step == step:
            run.save()
            raise error("no space")
        return validate(self, run)

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(validation.Validation, "__call__", breaking)
        train(flags)
    assert train(flags).best_scores
    assert [x["step"] for x in logged(flags["train_dir"]) if "validation/Loss" in x].count(
        step
    ) == 1


def test_an_earlier_releases_run_gets_the_validation_that_it_lost(commands):
    flags = commands["head"]
    expected = train(flags).best_scores
    shutil.rmtree(flags["train_dir"] / "best")
    assert train(flags).best_scores == expected


def add_photo(folder):
    pixels = np.random.default_rng(7).integers(256, size=(12, 14, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(folder / "red" / "new.png")


CHANGES = {
    "added": (add_photo, "1 training image is new"),
    "removed": (lambda folder: (folder / "red/0.png").unlink(), "1 training image is gone"),
    "relabelled": (lambda x: (x / "red/0.png").rename(x / "blue/00.png"), "have other labels"),
}


@pytest.mark.parametrize("name", ["short", "head", "stopping"])
def test_a_finished_run_is_no_answer_for_other_flags_or_data(name, commands, data, tmp_path, capfd):
    flags = commands[name]
    first = train(flags)
    before = results(flags["train_dir"])
    with pytest.raises(UserError, match=r"--learning_rate was [\d.]+, and is 5.0\n.*new --train_d"):
        train(flags, learning_rate=5)
    with pytest.raises(UserError, match="--checkpoint_path was"):
        train(flags, checkpoint_path=flags["train_dir"] / "best")
    for kind, (change, message) in CHANGES.items():
        change((other := shutil.copytree(data, tmp_path / kind)) / "train")
        with pytest.raises(UserError, match=message) as refusal:
            train(flags, dataset_dir=other)
        assert ("raise --max_number_of_steps" in str(refusal.value)) == (name == "short")
    capfd.readouterr()
    again = train(flags, dataset_dir=data.rename(tmp_path / "moved"), log_every_n_steps=7)
    assert "Nothing to do" in capfd.readouterr().err
    assert again.best_scores == first.best_scores and results(flags["train_dir"]) == before


def test_the_advice_for_a_finished_run_works(commands, data, tmp_path):
    flags = commands["short"]
    train(flags)
    add_photo(data / "train")
    assert train(flags, max_number_of_steps=4).checkpoint.endswith("ckpt-4")
    with pytest.raises(UserError, match="--max_number_of_steps was 4, and is 3"):
        train(flags)
    assert train(flags, train_dir=tmp_path / "new").checkpoint.endswith("ckpt-3")


def test_a_finished_run_validates_again_on_other_images(commands, data):
    flags = commands["head"]
    first = train(flags)
    (data / "validation/red/0.png").rename(data / "validation/blue/wrong.png")
    weights = saved(first.checkpoint)
    assert (first.best_scores["Accuracy"], train(flags).best_scores["Accuracy"]) == (1, 14 / 15)
    assert_same_tensors(saved(first.checkpoint), weights)


def test_other_masks_are_noticed(tmp_path):
    shapes = make_shapes.write(tmp_path / "shapes", 4, 1, (17, 17))
    flags = FLAGS["segmentation"] | {"dataset_dir": shapes, "train_dir": tmp_path / "run"}
    tasks.train("segmentation", **flags, max_number_of_steps=0, recalibrate_batch_norm=False)
    Image.new("L", (17, 17)).save(shapes / "masks" / "train_000.png")
    with pytest.raises(UserError, match="have other labels"):
        tasks.train("segmentation", **flags, max_number_of_steps=0, recalibrate_batch_norm=False)


def test_folds_are_not_drawn_anew_midway(commands, data):
    flags = commands["folds"] | {"max_number_of_steps": 1}
    train(flags)
    shutil.rmtree(flags["train_dir"] / "fold_2")
    more = tiny.write_photos(data / "more", [("all", 12)]) / "all"
    for path in more.glob("*/1?.png"):
        path.rename(data / "train" / path.relative_to(more))
    with pytest.raises(UserError, match=r"since the folds were drawn.*a new folder"):
        train(flags, max_number_of_steps=2)
    assert not (flags["train_dir"] / "fold_2").exists()
