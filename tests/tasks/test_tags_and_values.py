"""Several tags for each image, and measurements, through the classifier's programs."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

from slimtrain import eval_image_classifier, tasks, train_image_classifier
from slimtrain.errors import UserError
from tests.support import assert_same_tensors, saved, words

NAMES = ["blue", "green", "red"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each channel is dark or bright, which is a tag. The price follows the red one's level."""
    folder, random = tmp_path_factory.mktemp("tagged"), np.random.default_rng(0)
    (folder / "images").mkdir()
    for split, count in (("train", 64), ("validation", 24)):
        lines = ["file,tags,price"]
        for number in range(count):
            levels = random.choice([50, 200], 3) + random.uniform(-30, 30, 3)
            pixels = random.normal(levels, 20, (12, 12, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / (name := f"images/{split}{number}.png"))
            tags = [tag for tag, level in zip(NAMES[::-1], levels, strict=True) if level > 128]
            lines.append(f"{name},{';'.join(tags)},{300000.5 + 1000 * levels[0]:.1f}")
        (folder / f"{split}.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def flags(data, tiny_flags):
    own = {"dataset_dir": data, "augmentation": "none", "max_number_of_steps": 120}
    own |= {"batch_size": 16, "preprocessing_name": "unit", "eval_every_n_steps": 60}
    return {
        "tags": tiny_flags | own | {"targets": "tags", "label_column": "tags"},
        "values": tiny_flags | own | {"targets": "values", "label_column": "price"},
    }


@pytest.fixture(scope="module")
def runs(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for kind, own in flags.items():
        train_image_classifier.main(words(own | {"train_dir": folder / kind}))
    return folder


def evaluated(run, data, folder):
    flags = {"checkpoint_path": run, "dataset_dir": data, "eval_dir": folder}
    eval_image_classifier.main(words(flags))
    with open(folder / "predictions.csv", newline="") as file:
        rows = np.array([row[1:] for row in csv.reader(file)][1:], float)
    return json.loads((folder / "metrics.json").read_text()), *np.split(rows, 2, axis=1)


def test_tags_are_learned_and_scored_as_scikit_learn_does(runs, data, tmp_path):
    scores, truth, said = evaluated(runs / "tags", data, tmp_path)
    files = [data / "images" / f"validation{number}.png" for number in range(24)]
    answers = tasks.predict(checkpoint_path=runs / "tags", images=files)
    shares = [answer.outputs["probabilities"] for answer in answers]
    assert scores["mAP"] == pytest.approx(metrics.average_precision_score(truth, shares))
    for average in ("macro", "micro"):
        expected = metrics.f1_score(truth, said, average=average)
        assert scores[f"{average.title()}_F1"] == pytest.approx(expected)
    assert scores["Exact_match"] > 0.9 > 0.4 > scores["baseline"]["Exact_match"]
    assert [sorted(x.tags) for x in answers] == [np.array(NAMES)[row > 0].tolist() for row in said]
    assert list(scores["tags"]) == NAMES
    assert "Average precision" in (tmp_path / "report.html").read_text()


def test_values_are_learned_in_their_own_units(runs, data, tmp_path):
    scores, truth, said = evaluated(runs / "values", data, tmp_path)
    assert scores["MAE"] == pytest.approx(metrics.mean_absolute_error(truth, said), rel=1e-4)
    assert scores["R2"] == pytest.approx(metrics.r2_score(truth, said), rel=1e-4)
    assert scores["R2"] > 0.9
    assert "Said <b><bdi>price " in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("format", ["tflite", "graphdef"])
def test_an_export_keeps_its_threshold(format, runs, data, tmp_path):
    path = tmp_path / "model"
    tasks.export(checkpoint_path=runs / "tags", format=format, output_file=path, threshold=1e-30)
    (answer,) = tasks.predict(checkpoint_path=path, images=data / "images" / "train0.png")
    assert len(answer.tags) == 3


@pytest.mark.parametrize("kind", ["tags", "values"])
def test_the_preset_fits_the_head(kind, flags, runs, data, tmp_path):
    own = {name: flags[kind][name] for name in ("dataset_dir", "targets", "label_column")}
    other = runs / {"tags": "values", "values": "tags"}[kind]
    own |= {"checkpoint_path": other, "preset": "finetune", "max_number_of_steps": 0}
    scores = tasks.train("classification", **own, train_dir=tmp_path).best_scores
    assert scores["mAP" if kind == "tags" else "R2"] > 0.75


def test_a_run_resumes_as_what_it_is(flags, runs, tmp_path):
    tasks.train("values", **flags["values"] | {"max_number_of_steps": 60}, train_dir=tmp_path)
    train_image_classifier.main([f"--train_dir={tmp_path}", "--max_number_of_steps=120"])
    assert_same_tensors(saved(tmp_path), saved(runs / "values"))
    with pytest.raises(UserError, match="holds a run of values"):
        tasks.train("classification", train_dir=tmp_path, targets="classes")


def test_flags_for_classes_are_refused(flags, runs, tmp_path):
    with pytest.raises(UserError, match="--class_weights has no effect on tags"):
        tasks.train("classification", **flags["tags"], class_weights="balanced", train_dir=tmp_path)
    with pytest.raises(UserError, match="--reject has no effect on values"):
        tasks.load(checkpoint_path=runs / "values", reject=0.1)


def with_prices(data, folder, price):
    """Copies the data, with each price changed by a function."""
    for path in shutil.copytree(data, folder).glob("*.csv"):
        header, *rows = (line.rpartition(",") for line in path.read_text().splitlines())
        path.write_text(
            "\n".join(["".join(header), *(f"{a},{price(float(x))}" for a, _, x in rows)])
        )
    return folder


def price_of(weights, image):
    return float(tasks.predict(checkpoint_path=weights, images=image)[0].values["price"])


@pytest.mark.parametrize("start", ["kept", "fitted", "afresh"])
def test_a_head_that_is_kept_keeps_its_scale(start, flags, runs, data, tmp_path):
    dearer, image = (
        with_prices(data, tmp_path / "data", lambda x: 3 * x),
        data / "images/train0.png",
    )
    how = {"fitted": {"fit_head": True}, "afresh": {"checkpoint_exclude_scopes": "Tiny/Logits"}}
    own = {"dataset_dir": dearer, "checkpoint_path": runs / "values", "max_number_of_steps": 0}
    own |= {"recalibrate_batch_norm": False, "train_dir": tmp_path / "run"}
    run = tasks.train("classification", **flags["values"] | own | how.get(start, {}))
    before = price_of(runs / "values", image)
    if start == "afresh":
        assert run.options.value_mean[0] == pytest.approx(3 * 425_000, rel=0.1)
    else:
        expected = pytest.approx(3 * before, rel=0.05) if start == "fitted" else before
        assert price_of(run.checkpoint, image) == expected


def test_values_far_from_0_keep_their_digits(flags, runs, data, tmp_path):
    def as_time(price):
        return 1_700_000_000 + (price - 300_000) / 4000

    times, image = with_prices(data, tmp_path / "data", as_time), data / "images/train0.png"
    run = tasks.train(
        "classification", **flags["values"] | {"dataset_dir": times}, train_dir=tmp_path
    )
    usual = json.loads((runs / "values/best/metrics.json").read_text())
    assert run.best_scores["MAE"] == pytest.approx(usual["MAE"] / 4000, rel=0.01)
    tasks.export(checkpoint_path=run.best, format="tflite", output_file=tmp_path / "m.tflite")
    expected = pytest.approx(as_time(price_of(runs / "values/best", image)), abs=0.05, rel=0)
    for weights in (run.best, tmp_path / "m.tflite"):
        (answer,) = tasks.predict(checkpoint_path=weights, images=image)
        assert answer.values["price"] == expected and float(str(answer).split()[-1]) == expected
    metrics, truth, said = evaluated(run.best, times, tmp_path / "scores")
    assert metrics["MAE"] == pytest.approx(np.abs(truth - said).mean())
