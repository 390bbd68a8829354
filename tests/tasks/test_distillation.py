"""`--teacher` and `--unlabeled_dir`, for classes, tags, values and masks."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from examples import make_shapes
from slimtrain import learning, tasks
from slimtrain.errors import UserError
from slimtrain.export.exported import open_export
from slimtrain.flags import Layer
from slimtrain.model_deploy import InputContext
from tests import tiny
from tests.support import assert_same_tensors, logged, saved, words
from tests.tasks.segmentation.support import pixels, tiny_flags


@pytest.fixture
def batches(monkeypatch):
    """Runs a trainer up to its loop, and returns the first batches that it would train on."""

    def batches(kind, count, **flags):
        found = []

        def train(step, data, *_, **__):
            found.extend(data(InputContext()).take(count).as_numpy_iterator())

        with monkeypatch.context() as patch:
            patch.setattr(learning, "train", train)
            tasks.train(kind, **flags)
        return {name: np.stack([batch[name] for batch in found]) for name in found[0]}

    return batches


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    """Eight photos without labels, in which each view has other colours, and a damaged one."""
    folder = tmp_path_factory.mktemp("loose")
    for n, colours in enumerate(np.random.default_rng(0).integers(0, 256, (8, 3, 3, 3), np.uint8)):
        Image.fromarray(colours).resize((24, 24)).save(folder / f"{n}.png")
    (folder / "damaged.png").write_bytes((folder / "0.png").read_bytes()[:60])
    return folder


@pytest.fixture
def flags(tiny_flags, tiny_run, loose, tmp_path):
    own = {"teacher": tiny_run, "unlabeled_dir": loose, "train_dir": tmp_path / "run"}
    return tiny_flags | own | {"train_image_size": 10, "preprocessing_name": "lenet"}


def test_the_teacher_answers_for_the_very_view_that_the_student_sees(flags, batches):
    flags |= {"teacher_weight": 1, "teacher_temperature": 2, "teacher_views": 3}
    found = batches("classification", 30, **flags, augmentation="crop_and_flip")
    images = found["image"].reshape(-1, 10, 10, 3)
    logits = tasks.load(checkpoint_path=flags["teacher"]).outputs(tf.constant(images))["logits"]
    np.testing.assert_allclose(found["label"].reshape(-1, 3), tf.nn.softmax(logits / 2), atol=1e-5)
    # Of 33 images, 9 have no label, and so 2 in a batch of 8. Each readable one has three views.
    assert len(np.unique(found["image"][:, 6:].reshape(60, -1), axis=0)) == 3 * 8


def test_a_label_keeps_its_share_and_classes_are_matched_by_name(flags, photos, batches, tmp_path):
    data = shutil.copytree(photos / "train", tmp_path / "data")
    shutil.rmtree(data / "blue")
    flags |= {"dataset_dir": data, "unlabeled_dir": None, "augmentation": "none"}
    plain = batches("classification", 2, **flags | {"teacher": None, "train_dir": tmp_path / "a"})
    taught = batches("classification", 2, **flags, teacher_weight=0.25)
    teacher = tasks.load(checkpoint_path=flags["teacher"])
    assert teacher.targets.names == ["blue", "green", "red"]
    logits = teacher.outputs(tf.constant(plain["image"][0]))["logits"][:, 1:]
    expected = 0.25 * tf.nn.softmax(logits) + 0.75 * np.eye(2)[plain["label"][0]]
    np.testing.assert_allclose(taught["label"][0], expected, atol=1e-5)


def test_it_resumes_exactly_and_the_teacher_is_no_part_of_what_it_leaves(flags, tmp_path):
    flags |= {"mixup_alpha": 0.2, "max_number_of_steps": 10, "teacher_views": 2}
    flags |= {"teacher": shutil.copytree(flags["teacher"], tmp_path / "mentor")}
    tasks.train("classification", **flags | {"max_number_of_steps": 3})
    resumed = tasks.train("classification", **flags)
    unbroken = tasks.train("classification", **flags | {"train_dir": tmp_path / "whole"})
    assert_same_tensors(saved(resumed.checkpoint), saved(unbroken.checkpoint))
    alone = {"teacher": None, "unlabeled_dir": None, "teacher_views": None}
    plain = tasks.train("classification", **flags | alone | {"train_dir": tmp_path / "plain"})
    assert saved(plain.checkpoint).keys() == saved(resumed.checkpoint).keys()
    shutil.rmtree(flags["teacher"])
    tasks.export(checkpoint_path=resumed.checkpoint, output_file=tmp_path / "model.pb")
    assert "mentor" not in json.dumps(open_export(str(tmp_path / "model.pb")).metadata)


def test_what_the_teacher_trained_on_or_labelled_is_not_scored(flags, photos, tmp_path):
    """The student itself has labels for none of these images."""
    data = tmp_path / "data"
    for n, name in enumerate(("blue", "green", "red")):
        (data / name).mkdir(parents=True)
        noise = np.random.default_rng(n).integers(0, 256, (4, 4, 3), np.uint8)
        Image.fromarray(noise).resize((12, 12)).save(data / name / "0.png")
    own = {"dataset_dir": data, "unlabeled_dir": photos / "validation", "max_number_of_steps": 1}
    run = tasks.train("classification", **flags | own).checkpoint
    for split in ("train", "validation"):
        seen = shutil.copytree(photos / split, tmp_path / f"of_{split}")
        with pytest.raises(UserError, match="were trained on"):
            tasks.evaluate(checkpoint_path=run, dataset_dir=seen, eval_dir=tmp_path / "scores")


@pytest.mark.parametrize(("targets", "column"), [("tags", "tags"), ("values", "price")])
def test_tags_and_values_follow_the_teacher(targets, column, flags, photos, batches, tmp_path):
    files = enumerate(sorted(photos.glob("train/*/[012].png")))
    rows = [f"{x},{x.parent.name};{n % 2 * 'odd'},{500.5 + n}" for n, x in files]
    (tmp_path / "train.csv").write_text("\n".join(["file,tags,price", *rows]))
    flags |= {"dataset_dir": tmp_path / "train.csv", "targets": targets, "label_column": column}
    with pytest.raises(UserError, match="is a model for classification"):
        tasks.train("classification", **flags)
    own = {"teacher": None, "unlabeled_dir": None, "train_dir": tmp_path / "teacher"}
    tasks.train("classification", **flags | own | {"max_number_of_steps": 3})
    scale = {"value_mean": [490], "value_std": [4]} if targets == "values" else {}
    flags |= {"teacher": tmp_path / "teacher", "teacher_weight": 1, **scale}
    found = batches("classification", 1, **flags)
    outputs = tasks.load(checkpoint_path=flags["teacher"]).outputs(tf.constant(found["image"][0]))
    expected = (outputs["values"] - 490) / 4 if scale else outputs["probabilities"]
    np.testing.assert_allclose(found["label"][0], expected, atol=1e-4)


def test_a_segmenter_gets_the_teachers_masks_where_it_has_none(batches, tmp_path):
    shapes = make_shapes.write(tmp_path / "shapes", 4, 4, (33, 33))
    flags = tiny_flags(shapes, tmp_path / "teacher") | {"recalibrate_batch_norm": False}
    tasks.train("segmentation", **flags | {"training_number_of_steps": 1})
    (tmp_path / "loose").mkdir()
    loose = [shutil.copy(path, tmp_path / "loose") for path in shapes.glob("images/val_*")]
    flags |= {"teacher": tmp_path / "teacher", "unlabeled_dir": tmp_path / "loose"}
    flags |= {"train_logdir": tmp_path / "run", "min_scale_factor": 1, "max_scale_factor": 1}
    found = batches("segmentation", 20, **flags, teacher_weight=0.25)
    photos, origins = [*shapes.glob("images/train_*"), *loose], {}
    answers = tasks.load(checkpoint_path=flags["teacher"]).predict(photos)
    for n, (photo, answer) in enumerate(zip(photos, answers, strict=True)):
        masks = {"teacher": answer.outputs["labels"]}
        masks |= {"user": pixels(shapes / "masks" / f"{photo.stem}.png")} if n < 4 else {}
        for origin, mask in masks.items():
            origins |= {mask[:, ::way].astype(np.int64).tobytes(): origin for way in (1, -1)}
    taught = np.array([[origins[x.tobytes()] == "teacher" for x in row] for row in found["label"]])
    assert taught[:, 2:].all() and 0.05 < taught[:, :2].mean() < 0.5
    assert np.isfinite(tasks.train("segmentation", **flags).total_loss)


def test_the_preset_chooses_the_weight_and_the_temperature(flags, tiny_run):
    given = {name: flags[name] for name in ("dataset_dir", "train_dir", "teacher", "unlabeled_dir")}
    given |= {"checkpoint_path": tiny_run, "preset": "finetune", "dry_run": True}
    options = tasks.train("classification", **given, num_epochs=32, batch_size=8).options
    assert {options.origins[f"teacher_{x}"] for x in ("weight", "temperature")} == {Layer.PRESET}
    assert options.max_number_of_steps == 32 * (24 + 9) // 8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"teacher": None}, "--unlabeled_dir has no effect without --teacher"),
        ({"teacher": "nowhere"}, "--teacher cannot be loaded"),
        ({"unlabeled_dir": "nowhere"}, "no folder with images"),
        ({"augmentation": "slim"}, "cannot see what --augmentation=slim gives"),
        ({"batch_size": 1}, "Raise it above 1"),
        ({"labels_offset": -1}, "does not know"),
    ],
)
def test_what_cannot_work_says_why(changes, message, flags):
    with pytest.raises(UserError, match=message):
        tasks.train("classification", **flags | changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"num_clones": 2, "clone_on_cpu": True, "gradient_accumulation_steps": 2},
        {"jit_compile": True, "preprocessing_name": "inception", "cutmix_alpha": 1},
        {"quantize_delay": 0, "class_weights": "balanced", "label_smoothing": 0.1},
        {"use_grayscale": True, "shrink_images_to": 12, "eval_every_n_steps": 2},
    ],
)
def test_an_export_teaches_beside_the_other_features(changes, flags, tmp_path):
    teacher = tmp_path / "teacher.tflite"
    tasks.export(checkpoint_path=flags["teacher"], format="tflite", output_file=teacher)
    flags |= {"teacher": teacher, "import_module": tiny.__file__, "max_number_of_steps": 20}
    program = [sys.executable, "-m", "slimtrain.train_image_classifier", "--log_every_n_steps=5"]
    subprocess.run([*program, *words(flags | changes)], check=True)
    first, *_, last = (x["total_loss"] for x in logged(flags["train_dir"]) if "total_loss" in x)
    assert last < first
