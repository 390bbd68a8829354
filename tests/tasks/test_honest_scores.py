"""A score is of the right classes, on images that were not trained on, and of all of them."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
import yaml
from PIL import Image

from examples import make_shapes
from slimtrain import datasets, eval_image_classifier, learning, nets, optimizers, tasks
from slimtrain.datasets import views
from slimtrain.datasets.splits.image_set import ImageSet
from slimtrain.errors import UserError
from slimtrain.tasks.verbs import evaluate as evaluation
from tests import tiny
from tests.support import logged, refusal
from tests.tasks.every_task import FLAGS

COLOURS = list(tiny.COLOURS)


@pytest.fixture
def score(tmp_path):
    return lambda run, data, **more: tasks.evaluate(
        checkpoint_path=run, dataset_dir=data, eval_dir=tmp_path / "scores", **more
    )


@pytest.fixture
def train(tiny_flags, tmp_path):
    def run(data, **more):
        flags = tiny_flags | {"dataset_dir": data, "train_dir": tmp_path / "run"}
        flags |= {"max_number_of_steps": 2, "recalibrate_batch_norm": False}
        return tasks.train("classification", **flags | more)

    return run


@pytest.fixture
def data(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "data")


def as_list(photos, folder, names):
    """Lists the validation images by their numbers in `names`."""
    folder.mkdir()
    paths = sorted((photos / "validation").rglob("*.png"))
    (folder / "val.txt").write_text("".join(f"{p} {names.index(p.parent.name)}\n" for p in paths))
    (folder / "labels.txt").write_text("".join(f"{i}:{n}\n" for i, n in enumerate(names)))
    return folder


def test_a_list_in_another_order_of_classes_scores_the_same(tiny_run, photos, score, tmp_path):
    assert (
        score(tiny_run, as_list(photos, tmp_path / "l", ["red", "blue", "green"]))["Accuracy"] == 1
    )


def test_names_beside_a_checkpoint_count(tiny_run, photos, score, tmp_path):
    bare = shutil.copytree(tiny_run, tmp_path / "bare", ignore=shutil.ignore_patterns("run.yaml"))
    (bare / "labels.txt").write_text("Blue\nGreen\nRed\n")
    data = as_list(photos, tmp_path / "l", ["red", "blue", "green"])
    assert score(bare, data, preprocessing_name="lenet", eval_image_size=10)["Accuracy"] == 1


def test_other_names_are_refused_until_they_are_given(tiny_run, data, score, tmp_path):
    (data / "validation" / "red").rename(data / "validation" / "rouge")
    with pytest.raises(UserError, match=r"'rouge'.* none of the model's classes.*--labels_file"):
        score(tiny_run, data)
    (names := tmp_path / "names.txt").write_text("blue\ngreen\nrouge\n")
    assert score(tiny_run, data, labels_file=names)["Accuracy"] == 1


@pytest.mark.parametrize(
    ("own", "model", "offset", "expected"),
    [
        (["a", "b"], ["b", "x", "a"], 0, [2, 0]),
        (None, ["1", "10", "0"], 0, [2, 0]),
        (None, ["x", "y", "z"], 0, [0, 1]),
        (["crane", "crane"], ["crane", "crane", "z"], 0, [0, 1]),
        (["a", "b"], ["b", "a"], 1, [1, 0]),
    ],
)
def test_labels_follow_their_names(own, model, offset, expected):
    source = datasets.Source(datasets.ImageFiles(["0", "1"]), "two", None, [0, 1], class_names=own)
    assert views.by_name(source, model, offset).labels.tolist() == expected


def test_masks_follow_their_names_too(tmp_path):
    shapes = make_shapes.write(tmp_path / "shapes", 2, 2, (17, 17))
    source = datasets.open_dataset(shapes, datasets.Masks).split("val")
    targets = datasets.Masks(4, source.class_names[::-1])
    turned = datasets.open_dataset(shapes, datasets.Masks).split("val", targets=targets)
    mask = source.read_slowly(0)["label"]
    expected = np.where(mask == 255, 255, 3 - mask)
    np.testing.assert_array_equal(turned.read_slowly(0)["label"], expected)
    np.testing.assert_array_equal(turned.read(0)["label"], expected)
    with pytest.raises(UserError, match="none of the model's classes"):
        targets = datasets.Masks(4, list("abcd"))
        datasets.open_dataset(shapes, datasets.Masks).split("val", targets=targets)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp"])
def test_an_image_is_known_by_its_content(suffix, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    Image.fromarray(pixels).save(first := tmp_path / f"first.{suffix}")
    pixels[:8, :8] = 0
    Image.fromarray(pixels).save(retouched := tmp_path / f"retouched.{suffix}")
    copy = shutil.copy(first, tmp_path / "copy")
    others = datasets.ImageFiles([retouched, copy, tmp_path / "absent"])
    assert ImageSet.read(datasets.ImageFiles([first])).copies_in(others).tolist() == [0, 1, 0]


def rename_all(folder):
    for number, path in enumerate(sorted(folder.rglob("*.png"))):
        path.rename(path.with_name(f"photo {7 * number}.png"))


def scored_files(tmp_path):
    lines = (tmp_path / "scores" / "predictions.csv").read_text().splitlines()[1:]
    return sorted(open(line.split(",")[0], "rb").read() for line in lines)


def test_the_held_back_images_stay_when_the_data_is_moved_and_renamed(data, train, score, tmp_path):
    train(data / "train", validation_fraction=0.3)
    score(tmp_path / "run", data / "train")
    held = scored_files(tmp_path)
    rename_all(moved := (data / "train").rename(tmp_path / "moved"))
    train(moved, max_number_of_steps=3)
    assert score(tmp_path / "run", moved)["examples"] == len(held) < 12
    assert scored_files(tmp_path) == held


def test_training_images_are_scored_only_when_they_are_named(tiny_run, data, score):
    with pytest.raises(UserError, match="trained on 24 of the 24 images"):
        score(tiny_run, data / "train")
    assert score(tiny_run, data, dataset_split_name="train")["examples"] == 24


def leak(data, count):
    for number in range(count):
        shutil.copy(data / f"train/red/{number}.png", data / f"validation/red/copy{number}.png")


def test_a_split_with_a_few_trained_images_gets_both_figures(tiny_run, data, score, tmp_path):
    leak(data, 1)
    result = score(tiny_run, data)
    assert (result["examples"], result["not_trained_on"]["examples"]) == (16, 15)
    assert "Not trained on" in (tmp_path / "scores" / "report.html").read_text()


def test_a_split_with_many_is_refused(tiny_run, data, score):
    leak(data, 2)
    with pytest.raises(UserError, match=r"2 of the 17 images.*copy0.png.*leave_out"):
        score(tiny_run, data)
    assert score(tiny_run, data, trained_images="leave_out")["examples"] == 15
    assert score(tiny_run, data, trained_images="score")["examples"] == 17


def test_what_the_starting_weights_trained_on_counts(tiny_run, data, train, score, tmp_path):
    train(data / "validation", checkpoint_path=tiny_run)
    with pytest.raises(UserError, match="trained on 24 of the 24"):
        score(tmp_path / "run", data / "train")


def test_validation_leaves_trained_images_out(data, train, capsys):
    leak(data, 3)
    train(data, eval_every_n_steps=2)
    assert "Leaving out 3 images that the run trained on" in capsys.readouterr().err


def test_validation_on_the_training_split_is_refused(data, train, tmp_path):
    with pytest.raises(UserError, match="trained on 24 of the 24"):
        train(data, eval_every_n_steps=2, validation_split_name="train")
    assert not list((tmp_path / "run").glob("model*"))


@pytest.mark.parametrize("name", ["classification", "segmentation"])
def test_a_test_split_does_not_choose_the_best(name, data, score, tmp_path, capsys):
    if name == "segmentation":
        data = make_shapes.write(tmp_path / "shapes", 6, 2, (17, 17))
        (data / "val.txt").rename(data / "test.txt")
    else:
        (data / "validation").rename(data / "test")
    flags = {"dataset_dir": data, "train_dir": tmp_path / "run", "max_number_of_steps": 1}
    trained = tasks.train(name, **FLAGS[name] | flags, eval_every_n_steps=1, dry_run=True)
    assert trained.options.validation_fraction == 0.15
    assert "that is held back" in capsys.readouterr().out.partition("Validation: ")[2]


def test_the_best_is_used_with_the_weights_that_won_it(data, train, score):
    best = train(data, eval_every_n_steps=2, moving_average_decay=0.9).best
    assert score(best, data)["moving_averages"]
    assert not score(best, data, moving_average_decay=0)["moving_averages"]


def test_the_best_is_scored_again_when_the_validation_data_has_changed(data, train, tmp_path):
    assert train(data, eval_every_n_steps=40, max_number_of_steps=40).best_scores["Accuracy"] == 1
    for split in ("train", "validation"):
        for old, new in (("red", "x"), ("blue", "red"), ("x", "blue")):
            (data / split / old).rename(data / split / new)
    for path in sorted((data / "validation" / "green").iterdir())[:2]:
        path.rename(data / "validation" / "red" / f"green{path.name}")
    best = train(data, eval_every_n_steps=40, max_number_of_steps=80).best_scores
    assert (best["global_step"], best["Accuracy"]) == (80, pytest.approx(13 / 15))


def test_a_fresh_run_sets_an_old_best_aside(data, train, tmp_path):
    old = tmp_path / "run" / "best"
    old.mkdir(parents=True)
    (old / "metrics.json").write_text('{"global_step": 900, "Accuracy": 1.0}')
    assert train(data, eval_every_n_steps=2).best_scores["global_step"] == 2
    assert "900" in (tmp_path / "run" / "best.1" / "metrics.json").read_text()


def test_a_score_on_part_of_a_split_is_written_and_no_success(tiny_run, data, tmp_path, capfd):
    (data / "validation" / "red" / "0.png").write_bytes(b"broken")
    flags = {"checkpoint_path": tiny_run, "dataset_dir": data, "eval_dir": tmp_path / "scores"}
    assert "leave out 1 of 15 images" in refusal(eval_image_classifier, flags, capfd)
    assert json.loads((tmp_path / "scores" / "metrics.json").read_text())["examples"] == 14
    assert str(tmp_path) not in (tmp_path / "scores" / "report.html").read_text()


def test_a_pruned_checkpoint_gives_way_to_the_newest(
    tiny_run, photos, score, tmp_path, monkeypatch
):
    run, announce = shutil.copytree(tiny_run, tmp_path / "run"), evaluation.splits.announce

    def train_on(*arguments):
        for path in run.glob("model.ckpt-40.*"):
            path.rename(path.with_name(path.name.replace("40", "50")))
        announce(*arguments)

    monkeypatch.setattr(evaluation.splits, "announce", train_on)
    assert score(run, photos)["checkpoint"].endswith("ckpt-50")


def recorded(run):
    return yaml.safe_load((run / "run.yaml").read_text())["flags"]


def test_a_whole_command_means_what_it_says(data, train, tmp_path, capsys):
    first = train(
        data / "train", trainable_scopes="Tiny/Logits", validation_fraction=0.3, seed=None
    )
    run = {"train_dir": tmp_path / "run", "dry_run": True}
    assert tasks.train("classification", **run).options.trainable_scopes == ("Tiny/Logits",)
    options = tasks.train("classification", **run, dataset_dir=data / "train").options
    assert (options.trainable_scopes, options.optimizer) == (None, "rmsprop")
    assert (options.seed, options.validation_fraction) == (first.options.seed, 0.3)
    assert "no longer has: " in capsys.readouterr().out


def test_a_record_as_config_leaves_the_preset_to_choose_again(tiny_run, photos, tmp_path):
    flags = {"dataset_dir": photos, "checkpoint_path": tiny_run, "preset": "finetune"}
    tasks.train("classification", **flags, train_dir=tmp_path / "a", num_epochs=1)
    again = {"train_dir": tmp_path / "b", "num_epochs": 40, "dry_run": True}
    fresh = tasks.train("classification", **flags, **again, seed=recorded(tmp_path / "a")["seed"])
    repeated = tasks.train("classification", config=tmp_path / "a" / "run.yaml", **again)
    assert repeated.options.values() == fresh.options.values()
    assert repeated.options.num_preprocessing_threads is None


def test_rerunning_a_finished_job_changes_nothing(data, train, tmp_path):
    train(data)
    before = recorded(tmp_path / "run"), logged(tmp_path / "run")
    train(data, save_interval_secs=5)
    assert (recorded(tmp_path / "run"), logged(tmp_path / "run")) == before
    with pytest.raises(UserError, match="began without --preset"):
        train(data, preset="finetune", max_number_of_steps=3)


def test_a_validation_split_alone_is_refused(data, train):
    with pytest.raises(UserError, match="no effect without --eval_every_n_steps"):
        train(data, validation_split_name="validation")


def test_fine_tuning_keeps_the_preprocessing(tiny_run, data, train):
    assert train(data, checkpoint_path=tiny_run, dry_run=True).options.preprocessing_name == "lenet"


def test_a_library_run_records_its_input_size(tmp_path):
    model = nets.build("tiny", 3, input_shape=(14, 14, 3))
    step = learning.create_train_step(
        model,
        lambda images: tf.reduce_sum(model(images, training=True)[0]),
        [learning.Update(optimizers.GradientDescent(0.0))],
    )
    learning.train(step, [np.ones((2, 14, 14, 3), "float32")], tmp_path, recalibration_batches=0)
    assert tasks.load(checkpoint_path=tmp_path).options.image_size == 14
