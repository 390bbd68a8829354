"""Runs and exports of hub nets from release 0.2.0, whose variables had KerasHub's names."""

import json
import lzma
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import yaml

from slimtrain import checkpoints, tasks
from slimtrain.nets import registry
from tests.reference.hub import seeded

RELEASE = Path(__file__).parent / "2f48e94"
FIGURES = json.loads(lzma.decompress((RELEASE / "hub.json.xz").read_bytes()))
PHOTOS = RELEASE / "work/photos"
QUICK = ("vit", "dinov2_with_registers", "mobilenetv3_small_050")


def stored(key):
    names = (name for name in FIGURES if key in FIGURES[name])
    return [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in names]


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_HUB_MODELS", {})
    monkeypatch.chdir(tmp_path)
    with tarfile.open(RELEASE / "hub.tar.xz") as archive:
        archive.extractall(filter="data")


def logits(path):
    registry._HUB_MODELS.clear()
    (answer,) = tasks.predict(checkpoint_path=path, images=PHOTOS / "train/red/0.png")
    return answer.outputs["logits"]


def resume(name, steps):
    run = yaml.safe_load(Path(name, "run.yaml").read_text())
    flags = {
        key: run["flags"][key] for key, origin in run["origins"].items() if origin == "command"
    }
    flags |= {"train_dir": name, "dataset_dir": PHOTOS, "max_number_of_steps": steps}
    tasks.train("classification", **flags)


@pytest.mark.parametrize("name", stored("resumed"))
def test_a_transformers_run_and_exports_answer_and_go_on_as_they_did(name):
    tasks.export(checkpoint_path=name, format="keras", output_file="new.keras")
    exports = (f"{name}.{format}" for format in ("keras", "graphdef", "saved_model"))
    for path in (name, "new.keras", *exports):
        np.testing.assert_allclose(logits(path), FIGURES[name]["logits"], rtol=0, atol=1e-4)
    resume(name, 3)
    np.testing.assert_allclose(logits(name), FIGURES[name]["resumed"], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", stored("shapes"))
def test_a_convolutional_nets_run_answers_as_it_did_and_resumes(name, capfd):
    then = FIGURES[name]
    tensors = {
        k: seeded.tensor(k, shape, then["gain"], True) for k, shape in then["shapes"].items()
    }
    tensors |= {k: np.int64(x) if isinstance(x, int) else x for k, x in then["scalars"].items()}
    with checkpoints.CheckpointWriter(name) as writer:
        writer.save(0, {key: tf.constant(x) for key, x in tensors.items()})
    Path(name, "run.yaml").write_text(then["run"])
    np.testing.assert_allclose(logits(name), then["logits"], rtol=0, atol=1e-4)
    resume(name, 1)
    said = capfd.readouterr().err
    assert "Resuming from" in said
    assert "Starting fresh" not in said
    assert "Not used" not in said
