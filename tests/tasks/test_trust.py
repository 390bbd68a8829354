"""The figures that put a score in proportion, and answers that know their limits."""

import json
import shutil

import keras
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn import metrics
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from slimtrain import datasets, losses, nets, tasks
from slimtrain.errors import UserError
from slimtrain.evaluation import ClassifierScores, Mean, cost
from slimtrain.evaluation.class_scores import judge
from slimtrain.tasks.classification import calibration, features
from slimtrain.tasks.classification.head import Head
from slimtrain.tasks.scores import confusion_table
from tests import tiny
from tests.released import stored_net  # noqa: F401
from tests.support import assert_same_tensors, logged, saved

RANDOM = np.random.default_rng(0)


def test_the_figures_are_scikit_learns():
    labels = RANDOM.choice(3, 300, p=[0.7, 0.2, 0.1])
    logits = (RANDOM.normal(size=(300, 3)) + np.eye(3)[labels]).astype(np.float32)
    judged = {name: np.asarray(x) for name, x in judge(logits, labels).items()}
    scores = ClassifierScores.of(judged | {"index": np.arange(300)})
    said, chances = logits.argmax(1), np.exp(scores.log_probabilities)
    assert scores.metrics == pytest.approx(
        {
            "Accuracy": metrics.accuracy_score(labels, said),
            "Recall_5": 1,
            "Mean_recall": metrics.balanced_accuracy_score(labels, said),
            "Macro_F1": metrics.f1_score(labels, said, average="macro"),
            "Loss": metrics.log_loss(labels, chances),
            "AUC": metrics.roc_auc_score(labels, chances, multi_class="ovr"),
        }
    )
    always = np.zeros(300, int)
    assert scores.baseline["Macro_F1"] == pytest.approx(
        metrics.f1_score(labels, always, average="macro")
    )
    wilson = stats.binomtest(scores.correct, 300).proportion_ci(method="wilson")
    assert scores.means["Accuracy"].interval == pytest.approx(tuple(wilson))
    student = stats.ttest_1samp(scores.losses, 0).confidence_interval()
    assert scores.means["Loss"].interval == pytest.approx(tuple(student), rel=1e-5)


def test_a_gap_is_tested_on_the_images_that_changed():
    first, second = np.ones(100), np.ones(100)
    first[:2], second[2:12] = 0, 0
    assert Mean(first).chance_of_gap(Mean(second)) == pytest.approx(stats.binomtest(2, 12).pvalue)
    values = RANDOM.normal(size=200)
    assert Mean(values + 0.5 + RANDOM.normal(size=200)).chance_of_gap(Mean(values)) < 0.01
    assert Mean(values).chance_of_gap(Mean(values)) == 1


def test_the_confusions_of_many_classes_are_a_list():
    def row_of(label):
        return np.bincount([7, 7, 9], minlength=10_000) * (label == 7)

    table = confusion_table(datasets.Classes(10_000), row_of)
    assert [*table.rows] == [("7", "7", 2), ("7", "9", 1)]


def test_the_temperature_undoes_overconfidence():
    logits = 2 * RANDOM.normal(size=(4000, 4))
    labels = (logits + RANDOM.gumbel(size=logits.shape)).argmax(1)
    assert calibration.temperature(3 * logits, labels) == pytest.approx(3, rel=0.08)


@pytest.mark.parametrize(("rare", "moves"), [((0.2, 0.4), True), ((0.7, 0.9), False)])
def test_the_threshold_leaves_a_half_only_for_a_gain(rare, moves):
    labels = np.arange(220) >= 200
    chances = np.where(labels, RANDOM.uniform(*rare, 220), RANDOM.uniform(0, 0.1, 220))
    found = calibration.threshold(chances, labels.astype(int), is_balanced=True)
    assert 0.1 < found < 0.2 if moves else found == 0.5


@pytest.mark.parametrize(("name", "millions"), [("mobilenet_v1", 569), ("cifarnet", 32.8)])
def test_multiply_adds_are_the_published_ones(name, millions):
    count = cost.multiply_adds(nets.build(name, 1000 if "mobile" in name else 10))
    assert count / 1e6 == pytest.approx(millions, rel=0.01)


@pytest.fixture(scope="module")
def unequal(tiny_run, tmp_path_factory):
    """Data of two classes at ten to one, and the run of the preset's head on it."""
    folder, colours = tmp_path_factory.mktemp("unequal"), tiny.COLOURS
    random = np.random.default_rng(1)
    for split, count in (("train", 4), ("validation", 3)):
        for name, colour, many in (("good", "green", 10), ("bad", "red", 1)):
            (path := folder / "data" / split / name).mkdir(parents=True)
            for number in range(count * many):
                pixels = random.normal(colours[colour], 30, (12, 14, 3)).clip(0, 255)
                Image.fromarray(pixels.astype(np.uint8)).save(path / f"{number}.png")
    flags = {"checkpoint_path": tiny_run, "preset": "finetune", "freeze_batch_norm": True}
    flags |= {"dataset_dir": folder / "data", "train_dir": folder / "run", "seed": 1}
    return folder / "data", tasks.train("classification", **flags, max_number_of_steps=0)


def test_the_preset_balances_unequal_classes_and_fits_the_head(unequal, tmp_path):
    data, run = unequal
    assert (run.options.class_weights, run.options.best_metric) == ("balanced", "mean_recall")
    result = tasks.evaluate(checkpoint_path=run.best, dataset_dir=data, eval_dir=tmp_path)
    assert result["Mean_recall"] == 1
    assert result["Loss"] == pytest.approx(run.best_scores["Loss"], rel=1e-4)
    assert result["baseline"]["Accuracy"] == pytest.approx(10 / 11)
    assert "Recall_5" not in str(result.scores)
    assert "Precision" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("format", [None, "tflite", "keras"])
def test_an_answer_keeps_its_threshold_and_may_be_unknown(format, unequal, photos, tmp_path):
    data, run = unequal
    flags = {"checkpoint_path": run.best, "threshold": 1e-30, "reject": 0}
    if format:
        tasks.export(**flags, format=format, output_file=tmp_path / f"m.{format}")
        flags = {"checkpoint_path": tmp_path / f"m.{format}"}
    images = [data / "train" / "bad" / "0.png", photos / "train" / "blue" / "0.png"]
    bad, blue = tasks.predict(images=images, **flags)
    assert [(one.name, one.probability > 0.5) for one in bad.classes] == [("good", 0), ("bad", 1)]
    assert blue.classes[0] == (-1, "unknown", None)


def test_a_head_finds_a_class_of_which_it_has_seen_three_examples():
    random, cut = np.random.default_rng(0), keras.Input((200,))
    head = Head.find(keras.Model(cut, (keras.layers.Dense(2)(cut), {})))

    def rows(labels):
        return (random.normal(size=(len(labels), 200)) + 0.5 * labels[:, None]).astype("float32")

    def loss(labels, logits):
        return losses.softmax_cross_entropy(labels, logits, class_weights=[0.5, 10])

    labels, truth, recalls = np.repeat([0, 1], [60, 3]), np.repeat([0, 1], 500), []
    seen, unseen = rows(labels), rows(truth)
    for folds in (None, features.turns(labels) % 5):
        head.fit(seen, labels, loss, folds=folds)
        recalls.append(metrics.recall_score(truth, np.argmax(head.top(unseen), 1), average=None))
    assert recalls[0][1] < 0.8 < 0.9 < recalls[1].min()


def test_what_a_model_cannot_answer_is_refused(tiny_run):
    with pytest.raises(UserError, match="--calibrate"):
        tasks.load(checkpoint_path=tiny_run, reject=0.05)
    with pytest.raises(UserError, match="for two classes, not 3"):
        tasks.load(checkpoint_path=tiny_run, threshold=0.3)


def test_the_picture_glows_where_the_answer_lies(tiny_flags, tmp_path):
    run = tasks.train("classification", **tiny_flags | {"model_name": "stored"}, train_dir=tmp_path)
    pixels = np.full((32, 32, 3), tiny.COLOURS["blue"], np.uint8)
    pixels[:, 16:] = tiny.COLOURS["red"]
    Image.fromarray(pixels).save(photo := tmp_path / "half.png")
    flags = {"checkpoint_path": run.checkpoint, "image_size": 32, "output_dir": tmp_path}
    (answer,) = tasks.predict(images=photo, explain=True, **flags)
    light = np.array(Image.open(tmp_path / "half_why.png")).sum(-1)
    halves = {"blue": light[:, :12].mean(), "red": light[:, 20:].mean()}
    assert halves.pop(answer.classes[0].name) > 2 * halves.popitem()[1]


def test_the_chosen_score_picks_the_best_and_the_log_shows_both_sides(tiny_flags, tmp_path):
    flags = tiny_flags | {"train_dir": tmp_path, "eval_every_n_steps": 10, "best_metric": "loss"}
    run, lines = tasks.train("classification", **flags), logged(tmp_path)
    assert run.best_scores["Loss"] == min(x.get("validation/Loss", 9) for x in lines)
    last = next(line for line in reversed(lines) if "total_loss" in line)
    assert last["total_loss"] < last["training/accuracy"] == 1
    recorded = EventAccumulator(str(tmp_path)).Reload().PluginTagToContent("hparams")
    assert b"best_metric" in b"".join(recorded.values())
    with pytest.raises(UserError, match="mean_recall"):
        tasks.train("classification", **flags | {"best_metric": "recall"})


def test_a_frozen_body_is_run_once_for_the_same_weights(
    tiny_flags, tiny_run, tmp_path, monkeypatch, capsys
):
    flags = tiny_flags | {"checkpoint_path": tiny_run, "trainable_scopes": "Tiny/Logits"}
    flags |= {"augmentation": "none", "freeze_batch_norm": True, "max_number_of_steps": 10}
    flags |= {"model_options": "dropout_keep_prob=0.7"}
    once = tasks.train("classification", **flags, train_dir=tmp_path / "once")
    assert "Computing the features of 24 images, once" in capsys.readouterr().err
    monkeypatch.setattr(features, "MOST_BYTES", 0)
    always = tasks.train("classification", **flags, train_dir=tmp_path / "always")
    assert "Computing the features" not in capsys.readouterr().err
    assert_same_tensors(saved(once.checkpoint), saved(always.checkpoint), 1e-5)


def test_the_rate_falls_with_depth(tiny_flags, tiny_run, tmp_path):
    flags = tiny_flags | {"checkpoint_path": tiny_run, "optimizer": "sgd", "max_number_of_steps": 1}
    runs = [
        tasks.train("classification", **flags, train_dir=tmp_path / str(x), first_layers_rate=x)
        for x in (1, 0.1)
    ]
    for name, share in (("Tiny/conv1/weights", 0.1), ("Tiny/Logits/biases", 1)):
        whole, less = (saved(run.checkpoint)[name] - saved(tiny_run)[name] for run in runs)
        np.testing.assert_allclose(less, share * whole, atol=2e-7)


@pytest.mark.parametrize("more", [{}, {"preset": "finetune", "freeze_batch_norm": True}])
def test_known_classes_keep_their_labels_and_their_rows(
    more, tiny_flags, tiny_run, photos, tmp_path
):
    data = shutil.copytree(photos, tmp_path / "data")
    tiny.write_photos(data, colours={"aster": (230, 230, 30)})
    flags = tiny_flags | {"dataset_dir": data, "checkpoint_path": tiny_run} | more
    run = tasks.train("classification", **flags | {"max_number_of_steps": 0}, train_dir=tmp_path)
    for name in ("Tiny/Logits/weights", "Tiny/Logits/biases"):
        np.testing.assert_array_equal(saved(run.checkpoint)[name][..., :3], saved(tiny_run)[name])
    assert tasks.load(checkpoint_path=tmp_path).targets.names == [*tiny.COLOURS, "aster"]
    if more:
        assert json.loads((tmp_path / "best" / "metrics.json").read_text())["Accuracy"] == 1
    tasks.train("classification", train_dir=tmp_path, max_number_of_steps=1, dry_run=True)
