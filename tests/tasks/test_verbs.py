"""Every task goes through every verb, by the Python calls."""

import collections
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from examples import make_shapes
from slimtrain import datasets, tasks
from slimtrain.checkpoints.checkpoint import SaverCheckpoint
from slimtrain.errors import UserError
from slimtrain.flags import Layer
from slimtrain.tasks import registry
from tests.support import assert_same_tensors, logged, saved, within_a_further_gib
from tests.tasks.every_task import FLAGS, tilt

SHORT = {"max_number_of_steps": 2, "seed": 1, "recalibrate_batch_norm": False}


@pytest.fixture(scope="module", params=FLAGS)
def run(request, photos, tmp_path_factory):
    """A task's name, its data, and its run of two steps."""
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    tilt()
    data = make_shapes.write(folder / "d", 4, 2, (17, 17)) if name == "segmentation" else photos
    flags = FLAGS[name] | SHORT | {"dataset_dir": data, "train_dir": folder / "run"}
    return name, flags, tasks.train(name, **flags, eval_every_n_steps=2)


def test_the_sweep_has_every_task():
    """Two need tables, and go through the verbs in `test_tags_and_values.py`."""
    assert {*FLAGS, "tags", "values"} == {*registry.BUILT_IN, "tilt"}


def test_the_best_checkpoint_scores_as_it_validated(run, tmp_path):
    name, flags, trained = run
    data = flags["dataset_dir"]
    result = tasks.evaluate(checkpoint_path=trained.best, dataset_dir=data, eval_dir=tmp_path)
    metric = registry.find(name).metric.name
    assert result[metric] == pytest.approx(trained.best_scores[metric], rel=1e-5)
    assert json.loads((tmp_path / "metrics.json").read_text()) == result
    assert "<html" in Path(result.report).read_text()


def test_predict_answers_for_each_image(run, photos, tmp_path):
    folder, table = photos / "validation" / "red", tmp_path / "answers.csv"
    answers = tasks.predict(checkpoint_path=run[2].checkpoint, images=folder, output_file=table)
    assert [answer.file for answer in answers] == sorted(map(str, folder.iterdir()))
    assert all(answer.file in table.read_text() for answer in answers)


def test_a_thin_image_takes_little_memory(run, tmp_path):
    Image.new("RGB", (60_000, 1), "red").save(tmp_path / "wide.jpg")
    Image.new("RGB", (1, 60_000), "red").save(tmp_path / "tall.jpg")
    with within_a_further_gib():
        assert len(tasks.predict(checkpoint_path=run[2].checkpoint, images=tmp_path)) == 2


def test_a_dry_run_writes_nothing(run, tmp_path, capsys):
    name, flags, _ = run
    trained = tasks.train(name, **flags | {"train_dir": tmp_path / "run"}, dry_run=True)
    assert trained.checkpoint is None
    assert not list(tmp_path.iterdir())
    assert re.search(r"^the command +--seed=1$", capsys.readouterr().out, re.MULTILINE)


def test_a_users_task_learns_and_keeps_its_lowest_error(tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "horizons").mkdir()
    for number in range(40):
        pixels = np.full((32, 32, 3), random.integers(150, 256), np.uint8)
        pixels[random.integers(12, 20) :] = random.integers(0, 100)
        Image.fromarray(pixels).save(tmp_path / "horizons" / f"{number}.png")
    flags = {"dataset_dir": tmp_path / "horizons", "train_dir": tmp_path / "run", "seed": 0}
    flags |= {"optimizer": "adam", "opt_epsilon": 1e-8, "learning_rate": 1e-3, "batch_size": 16}
    flags |= {"max_number_of_steps": 120, "validation_fraction": 0.25, "eval_every_n_steps": 30}
    trained = tasks.train(tilt(), **flags)
    errors = [x["validation/error"] for x in logged(tmp_path / "run") if "validation/error" in x]
    # Always answering 0 misses by 15 degrees.
    assert trained.best_scores["error"] == min(errors) < 5
    (answer,) = tasks.predict(checkpoint_path=trained.best, images=tmp_path / "horizons/0.png")
    assert abs(answer.outputs["degrees"]) < 5


def test_the_first_layer_to_state_a_value_wins(tiny_flags, tiny_run, tmp_path):
    (config := tmp_path / "c.yaml").write_text("learning_rate: 0.5\nmomentum: 0.5\n")
    flags = {"dataset_dir": tiny_flags["dataset_dir"], "train_dir": tmp_path / "run"}
    flags |= {"checkpoint_path": tiny_run, "preset": "finetune", "learning_rate": 0.25}
    flags |= {"num_epochs": 1}
    options = tasks.train("classification", **flags, config=config, dry_run=True).options
    expected = {
        "learning_rate": (0.25, Layer.COMMAND),
        "momentum": (0.5, Layer.CONFIG),
        "model_name": ("tiny", Layer.CHECKPOINT),
        "channels": (3, Layer.DATA),
        "learning_rate_decay_type": ("cosine", Layer.PRESET),
        "max_to_keep": (5, None),
    }
    assert {f: (getattr(options, f), options.origins.get(f)) for f in expected} == expected


@pytest.fixture
def openings(monkeypatch):
    counts = collections.Counter()

    def counted(kind, name):
        original = kind.__init__

        def count(self, *arguments, **keywords):
            counts[name] += 1
            original(self, *arguments, **keywords)

        monkeypatch.setattr(kind, "__init__", count)

    counted(datasets.Dataset, "data")
    counted(SaverCheckpoint, "checkpoint")
    return counts


@pytest.mark.parametrize("name", ["classification", "segmentation", "ws_dan"])
def test_a_verb_opens_its_data_and_its_checkpoint_once(name, photos, tmp_path, openings):
    data = make_shapes.write(tmp_path / "d", 4, 2, (17, 17)) if name == "segmentation" else photos
    flags = FLAGS[name] | SHORT | {"dataset_dir": data, "eval_every_n_steps": 2}
    unscored = {"max_number_of_steps": 0, "eval_every_n_steps": None}
    first = tasks.train(name, **flags | unscored, train_dir=tmp_path / "a")
    for call in (
        lambda: tasks.train(name, **flags, train_dir=tmp_path / "a"),
        lambda: tasks.train(
            name, **flags, train_dir=tmp_path / "b", checkpoint_path=first.checkpoint
        ),
        lambda: tasks.evaluate(dataset_dir=data, checkpoint_path=tmp_path / "b", eval_dir=tmp_path),
    ):
        openings.clear()
        call()
        assert openings == {"data": 1, "checkpoint": 1}


def test_a_recipe_validates_on_a_registered_dataset(photos, tmp_path, monkeypatch):
    def opener(request):
        return datasets.open_split(photos, request.choose_split(["train", "validation"], "mine"))

    monkeypatch.setattr(datasets.registry, "_REGISTERED", {})
    datasets.register("mine", opener)
    flags = FLAGS["ws_dan"] | SHORT | {"dataset_name": "mine", "eval_every_n_steps": 2}
    assert tasks.train("ws_dan", **flags, train_dir=tmp_path).best_scores["global_step"] == 2


def test_calls_in_a_notebook_repeat_with_one_bar(tiny_flags, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    flags = tiny_flags | {"max_number_of_steps": np.int64(4), "eval_every_n_steps": 2}
    for name in "ab":
        tasks.train("classification", **flags, train_dir=tmp_path / name)
        shown = capsys.readouterr().err
        assert "Training:" in shown
        assert "Images:" not in shown
        assert shown.count("Model: tiny") == 1
    assert_same_tensors(*(saved(tmp_path / name / "model.ckpt-4") for name in "ab"))


@pytest.mark.parametrize(
    ("task", "flags", "said"),
    [
        ("classifier", {}, "classification"),
        ("classification", {"learning_rat": 1}, "learning_rate"),
        ("classification", {"batch_size": "many"}, "whole number"),
        (dict, {}, "subclass of Task"),
    ],
)
def test_a_mistake_in_a_call_raises(task, flags, said):
    with pytest.raises(UserError, match=said):
        tasks.train(task, **flags)
