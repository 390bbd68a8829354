"""A job that the original left, and the weights that Google published."""

import csv
import json
import shutil

import numpy as np
import pytest

import slimtrain
from slimtrain import datasets, eval_image_classifier, flags, learning, train_image_classifier
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.tasks.classification.classifier import Classifier
from slimtrain.tasks.replicas import Replicas
from slimtrain.tasks.verbs.train import create_step
from tests.support import REFERENCE, logged, reference, relative_error, saved, words

JOB = REFERENCE / "jobs" / "mobilenet_v1_025_rmsprop"
FACTS = reference(JOB / "job.json")
MOBILENET = "checkpoints/mobilenet_v1_0.25_128/mobilenet_v1_0.25_128.ckpt"


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(JOB, tmp_path / "job"))
    return tmp_path / "job"


@pytest.mark.parametrize(
    ("case", "weights", "correct"), [(0, "plain", 228), (1, "ema", 232), (2, "plain", 228)]
)
def test_the_job_evaluates_under_its_own_flags(case, weights, correct, job):
    eval_image_classifier.main(words(FACTS["evals"][case]["flags"]))
    metrics = json.loads((job / "eval" / "metrics.json").read_text())
    assert (metrics["global_step"], metrics["examples"]) == (39, 350)
    assert (metrics["Accuracy"], metrics["Recall_5"]) == (correct / 350, 1)
    with open(job / "eval" / "predictions.csv", newline="") as file:
        answers = [int(row["predicted_label"]) for row in csv.DictReader(file)]
    assert answers == np.load(JOB / "eval_logits.npz")[f"logits_{weights}"].argmax(1).tolist()


def test_the_job_resumes_under_its_own_flags_with_slims_names(job):
    changes = {"max_number_of_steps": 42, "log_every_n_steps": 1, "recalibrate_batch_norm": False}
    train_image_classifier.main(words(FACTS["train_flags"] | changes))
    rates = [line["learning_rate"] for line in logged(job / "train_dir")]
    np.testing.assert_allclose(rates, FACTS["continuation"]["learning_rate"], rtol=1e-6)
    theirs, ours = (saved(job / "train_dir" / f"model.ckpt-{step}") for step in (39, 42))
    layout = [{n: (v.shape, v.dtype) for n, v in side.items()} for side in (ours, theirs)]
    assert layout[0] == layout[1]


def test_the_job_continues_as_the_original_does(job):
    more = {"model_options": "dropout_keep_prob=1.0", "seed": 0}
    options = flags.parse(ClassifierTraining, words(FACTS["train_flags"] | more))
    classifier = Classifier(options, datasets.Classes(5))
    source = datasets.open_split("data", "validation")
    batches = datasets.evaluation_input(source, classifier.transform(False), batch_size=16)
    step = create_step(classifier, Replicas.join(options), 3320)
    as_slim = {"save_interval_steps": 1, "recalibration_batches": 0}
    learning.train(step, batches, "train_dir", number_of_steps=42, **as_slim)
    losses = [line["total_loss"] for line in logged("train_dir")]
    # The net amplifies rounding. The original's batch norm alone moves the first loss by 6e-5 from
    # its value in float64; the later losses get ten times what noise of 1e-7 in the input does.
    facts = FACTS["continuation"]
    assert np.all(np.abs(np.subtract(losses, facts["total_loss"])) <= [1e-4, 2.2e-4, 4.3e-3])
    expected, start = np.load(JOB / "continuation.npz"), saved("train_dir/model.ckpt-39")
    for steps, median, worst in ((1, 1e-3, 0.1), (3, 1e-2, 0.76)):
        end, norms = (
            saved(f"train_dir/model.ckpt-{39 + steps}"),
            expected[f"after_{steps}/change_norm"],
        )
        changes = [np.linalg.norm(end[n].astype("d") - start[n]) for n in expected["names"]]
        errors = np.abs(np.subtract(changes, norms))[norms > 1e-5] / norms[norms > 1e-5]
        assert np.median(errors) <= median
        assert errors.max() <= worst


def test_googles_mobilenet_gives_the_originals_logits(real):
    expected = np.load(real / "imagenet" / "expected" / "mobilenet_v1_0.25_128.npz")
    classifier = Classifier(
        ClassifierTraining(model_name="mobilenet_v1_025", image_size=128), datasets.Classes(1001)
    )
    model = classifier.build()
    slimtrain.assign_from_checkpoint(real / MOBILENET, model)
    source = datasets.open_files([str(real / "imagenet" / "images" / f) for f in expected["files"]])
    (batch,) = datasets.evaluation_input(source, classifier.transform(False), batch_size=100)
    assert relative_error(model(batch["image"])[0], expected["logits"]) <= 1e-3


@pytest.mark.slow
def test_googles_mobilenet_fine_tunes_on_flowers_as_in_the_original(real, tmp_path, monkeypatch):
    monkeypatch.chdir(real)
    run = json.loads((real / "flowers" / "expected.json").read_text())["logits_only"]
    accuracies = []
    for seed in range(3):
        folder, data = tmp_path / str(seed), "--dataset_dir=flowers"
        places = {"train_dir": folder, "seed": seed}
        train_image_classifier.main([*run["train_flags"], data, *words(places)])
        places = {"checkpoint_path": folder, "eval_dir": folder}
        eval_image_classifier.main([*run["eval_flags"], data, *words(places)])
        accuracies.append(json.loads((folder / "metrics.json").read_text())["Accuracy"])
    assert np.mean(accuracies) >= 0.74
