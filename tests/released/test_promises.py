"""What each release promised: the names of its manual, and the work that it stored.

`tests/test_docs.py` and `tests/test_cookbook.py` run the code of its manual.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from slimtrain import datasets, tasks
from tests.manual import RELEASES
from tests.released import store

HERE = Path(__file__).parent
FIGURES = {
    release: json.loads((HERE / release / "figures.json").read_text()) for release in RELEASES
}


def stored(kind):
    """Each release's work of a kind. What an earlier release has too is left to `make test-all`."""
    seen = set()
    for release, figures in FIGURES.items():
        for name in figures.get(kind, ()):
            yield pytest.param(release, name, marks=[pytest.mark.slow] * (name in seen))
            seen.add(name)


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def figures(release, tmp_path, monkeypatch):
    """What the release computed from its work, a copy of which is now the current folder."""
    monkeypatch.chdir(shutil.copytree(HERE / release / "work", tmp_path / "work"))
    return FIGURES[release]


def test_the_names_and_flags_of_every_manual_are_offered():
    command = [sys.executable, HERE / "surface.py", *HERE.glob("*/surface.json")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(("release", "name"), list(stored("scores")))
def test_a_run_scores_and_goes_on_as_it_did(name, figures):
    scores = store.evaluate(name)
    assert scores | figures["scores"][name] == pytest.approx(scores, rel=1e-4)
    if name in figures.get("scored", ()):
        assert store.scored_images() == figures["scored"][name]
    if name not in ("head", "folds"):
        store.train(name, 2)  # With no step left, its own command finds nothing changed.
    # Sums near 0 are rounding alone, which differs between CPUs.
    assert store.resume(name) == pytest.approx(figures["resumed"][name], rel=1e-3, abs=1e-4)
    if name == "folds":
        summary = json.loads(Path("folds/folds.json").read_text())
        for figure, then in figures["folds"].items():
            assert summary[figure]["folds"] == pytest.approx(then["folds"], rel=1e-3)


@pytest.mark.parametrize(("release", "path"), list(stored("answers")))
def test_a_run_or_an_export_answers_as_it_did(path, figures):
    outputs = store.answer(path)
    for name, values in figures["answers"][path].items():
        assert outputs[name] == pytest.approx(values, rel=1e-5, abs=1e-4)


def test_its_best_checkpoint_opens(figures):
    (answer,) = tasks.predict(checkpoint_path="held_back/best", images="photos/train/red/0.png")
    assert {one.name for one in answer.classes} == {"blue", "green", "red"}


@pytest.mark.parametrize(
    ("name", "kind"), [("photos", datasets.Classes), ("shapes", datasets.Masks)]
)
def test_its_records_hold_what_they_were_made_from(name, kind, figures):
    def examples(folder):
        source = datasets.open_dataset(folder, kind).split("train")
        found = [source.read_slowly(index) for index in range(source.num_examples)]
        return source.class_names, sorted(
            (x["image"].tobytes(), x["label"].tolist()) for x in found
        )

    assert examples(f"records/{name}") == examples(name)


def test_its_exports_give_its_logits(figures):
    graph = tf.compat.v1.GraphDef.FromString(Path("exports/model.pb").read_bytes())
    frozen = tf.function(
        lambda x: tf.graph_util.import_graph_def(graph, {"input": x}, ["Stored/Logits:0"])[0]
    )
    lite = Interpreter("exports/m.tflite").get_signature_runner()
    served = tf.saved_model.load("exports/model").signatures["serving_default"]
    for logits in (
        frozen(store.IMAGES),
        lite(input=store.IMAGES)["logits"],
        served(input=store.IMAGES)["logits"],
        keras.saving.load_model("exports/model.keras")(store.IMAGES)[0],
        tasks.load(checkpoint_path="exports/model.pb").outputs(store.IMAGES)["logits"],
    ):
        np.testing.assert_allclose(logits, figures["logits"], atol=1e-4)
