import csv
import json
import shutil
import threading

import numpy as np
import pytest
import tensorflow as tf

from slimtrain import checkpoints, train_image_classifier
from slimtrain import eval_image_classifier as program
from slimtrain.learning.recalibration import PENDING
from tests.support import refusal, saved, words


@pytest.fixture
def flags(tiny_run, photos, tmp_path):
    return {"checkpoint_path": tiny_run, "dataset_dir": photos, "eval_dir": tmp_path / "eval"}


def evaluate(flags, **changes):
    program.main(words(flags | changes))
    return json.loads((flags["eval_dir"] / "metrics.json").read_text())


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_the_model_comes_from_the_run_and_the_log_says_what_was_scored(flags, capfd):
    metrics = evaluate(flags)
    assert (metrics["global_step"], metrics["examples"], metrics["Accuracy"]) == (40, 15, 1)
    output, log = capfd.readouterr()
    assert "Accuracy 1.0000" in output
    for fact in ("using 'validation'", "10 pixels", "lenet", "model.ckpt-40", "the plain weights"):
        assert fact in log
    assert evaluate(flags, moving_average_decay=0.9)["moving_averages"]
    assert "the moving averages" in capfd.readouterr().err


@pytest.mark.parametrize("changes", [{"batch_size": 4}, {"batch_size": 6, "num_clones": 2}])
def test_each_example_is_scored_once(changes, flags):
    evaluate(flags)
    whole = rows(flags["eval_dir"] / "predictions.csv")
    assert evaluate(flags | changes)["examples"] == 15
    parts = rows(flags["eval_dir"] / "predictions.csv")
    assert [row[:-1] for row in parts] == [row[:-1] for row in whole]
    np.testing.assert_allclose(*([float(r[-1]) for r in t[1:]] for t in (parts, whole)), atol=1e-5)
    assert evaluate(flags | changes, max_num_batches=2)["examples"] == 2 * changes["batch_size"]


def test_a_missing_class_shifts_no_label_and_mistakes_reach_the_matrix(flags, tmp_path):
    data = shutil.copytree(flags["dataset_dir"] / "validation", tmp_path / "data")
    shutil.move(data / "blue" / "0.png", data / "red" / "was blue, really.png")
    shutil.rmtree(data / "blue")
    assert evaluate(flags, dataset_dir=data)["Accuracy"] == 10 / 11
    assert rows(flags["eval_dir"] / "confusion_matrix.csv")[1:] == [
        ["blue", "0", "0", "0"],
        ["green", "0", "5", "0"],
        ["red", "1", "0", "5"],
    ]
    wrong = rows(flags["eval_dir"] / "predictions.csv")[-1]
    assert wrong[:5] == [str(data / "red" / "was blue, really.png"), "2", "red", "0", "blue"]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"model_name": "lenet"}, "is of tiny"),
        ({"checkpoint_path": "/no/such/folder"}, "/no/such/folder"),
        ({"dataset_split_name": "test"}, "validation"),
        (
            {"checkpoint_path": "/no/such", "follow": True, "follow_timeout_secs": 0},
            "no checkpoint",
        ),
    ],
)
def test_a_mistake_is_named(changes, said, flags, capfd):
    assert said in refusal(program, flags | changes, capfd)


def test_the_evaluator_task_scores_each_checkpoint_and_stops(flags, tiny_flags, monkeypatch):
    source, folder = flags["eval_dir"].parent / "source", flags["eval_dir"].parent / "run"
    training = {"train_dir": source, "max_number_of_steps": 6, "save_interval_steps": 2}
    train_image_classifier.main(words(tiny_flags | training))
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*ckpt-6*"))
    history = flags["eval_dir"] / "evaluations.jsonl"
    done = threading.Event()

    def finish_the_run():
        while not (history.exists() or done.wait(0.05)):
            pass
        for file in sorted(source.glob("*ckpt-6*")):
            file.rename(folder / file.name)

    cluster = {"cluster": {"worker": ["localhost:1"]}, "task": {"type": "evaluator", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(cluster))
    thread = threading.Thread(target=finish_the_run)
    thread.start()
    try:
        evaluate(flags, checkpoint_path=folder, follow_timeout_secs=120)
    finally:
        done.set()
        thread.join()
    assert [json.loads(x)["global_step"] for x in history.read_text().splitlines()] == [2, 4, 6]
    (events,) = flags["eval_dir"].glob("*tfevents*")
    records = tf.compat.v1.train.summary_iterator(str(events))
    assert {event.step for event in records if event.summary.value} == {2, 4, 6}


def test_a_follower_passes_over_a_checkpoint_that_awaits_recalibration(flags, tiny_run, tmp_path):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    with checkpoints.CheckpointWriter(folder) as writer:
        writer.save(20, saved(tiny_run) | {PENDING: True})
    assert evaluate(flags, checkpoint_path=folder, follow=True)["global_step"] == 40
    assert len((flags["eval_dir"] / "evaluations.jsonl").read_text().splitlines()) == 1
