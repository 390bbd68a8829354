"""No score comes from images that the model has seen, or passes for more than it is."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from examples import make_shapes
from slimtrain import check_data, datasets, download_and_convert_data, tasks
from slimtrain.errors import UserError
from slimtrain.tasks.classification import calibration
from tests import tiny
from tests.datasets.test_groups import scene
from tests.support import words
from tests.tasks.every_task import FLAGS

SHORT = FLAGS["classification"] | {"max_number_of_steps": 1, "recalibrate_batch_norm": False}
EXIF = Image.Exif()
EXIF[0x010F] = "a camera"
COPIES = {
    "saved again": lambda image, path: image.save(path, quality=70),
    "in another format": lambda image, path: image.save(path, "PNG"),
    "resized": lambda image, path: image.resize((50, 50)).save(path),
    "mirrored": lambda image, path: ImageOps.mirror(image).save(path),
    "a frame later": lambda image, path: image.crop((1, 0, 96, 95)).save(path),
}


def train(data, folder, **more):
    return tasks.train("classification", **SHORT | more, dataset_dir=data, train_dir=folder)


def score(run, data, folder, **more):
    return tasks.evaluate(checkpoint_path=run, dataset_dir=data, eval_dir=folder / "scores", **more)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """20 photos to train on and 10 others, and a run on them."""
    folder = tmp_path_factory.mktemp("scenes")
    for number in range(30):
        path = folder / "data" / ("train" if number < 20 else "val") / "ab"[number % 2]
        path.mkdir(parents=True, exist_ok=True)
        scene(number).save(path / f"{number}.jpg", quality=95, exif=EXIF)
    train(folder / "data", folder / "run")
    return folder


@pytest.fixture
def leaky(scenes, tmp_path):
    data = shutil.copytree(scenes / "data", tmp_path / "data")
    for number, copy in enumerate(COPIES.values()):
        name = f"{'ab'[number % 2]}/{number}.jpg"
        copy(Image.open(data / "train" / name), data / "val" / name)
    return data


def test_every_program_knows_near_duplicates(scenes, leaky, tmp_path, capfd):
    with pytest.raises(UserError, match=r"trained on 5 of the 15 images.* near-duplicates"):
        score(scenes / "run", leaky, tmp_path)
    assert score(scenes / "run", leaky, tmp_path, trained_images="leave_out")["examples"] == 10
    assert score(scenes / "run", leaky, tmp_path, group_by="nothing")["examples"] == 15
    train(leaky, tmp_path / "run", eval_every_n_steps=1, dry_run=True)
    assert "Leaving out 5 images that the run trained on" in capfd.readouterr().out
    with pytest.raises(SystemExit, match="1"):
        check_data.main(words({"dataset_dir": leaky, "output_dir": tmp_path, "model_name": "tiny"}))
    assert (tmp_path / "problems.csv").read_text().count("in two splits") == 5


def test_a_validation_split_of_near_duplicates_gives_way_to_held_back_images(scenes, tmp_path):
    data = shutil.copytree(scenes / "data", tmp_path / "data")
    for number, path in enumerate(sorted(data.glob("val/*/*.jpg"))):
        scene(number).save(path, quality=70)
    first = train(data, tmp_path / "run", eval_every_n_steps=1)
    resumed = train(data, tmp_path / "run", eval_every_n_steps=1, max_number_of_steps=2)
    assert first.options.validation_fraction == resumed.options.validation_fraction == 0.15
    with pytest.raises(UserError, match="near-duplicates"):
        score(resumed.best, data, tmp_path)
    with pytest.raises(UserError, match="trained on 10 of the 10"):
        train(data, tmp_path / "named", eval_every_n_steps=1, validation_split_name="val")


def test_records_without_their_exif_data_are_known_and_slims_are_scored_whole(
    scenes, leaky, tmp_path, capfd
):
    flags = {"dataset_dir": leaky, "output_dir": tmp_path / "records", "dataset_name": "leaves"}
    (leaky / "val").rename(leaky / "validation")
    download_and_convert_data.main(words(flags))
    run, records = scenes / "run", tmp_path / "records"
    with pytest.raises(UserError, match="trained on 5 of the 15"):
        score(run, records, tmp_path)
    for path in records.glob("*.tfrecord"):
        path.rename(records / path.name.replace("leaves", "flowers"))
    result = score(run, records, tmp_path, dataset_name="flowers")
    assert (result["examples"], result["not_trained_on"]["examples"]) == (15, 10)
    assert "trained on 5 of the 15" in capfd.readouterr().err
    for path in records.glob("*_validation_*"):
        shutil.copy(records / path.name.replace("validation", "train"), path)
    with pytest.raises(UserError, match="trained on 20 of the 20"):
        score(run, records, tmp_path)


def test_a_split_that_lacks_classes_chooses_nothing(tiny_run, photos, tmp_path, capfd):
    data = shutil.copytree(photos / "train", tmp_path / "data")
    for number in range(8):
        (data / "new").mkdir(exist_ok=True)
        scene(number, 12).save(data / "new" / f"{number}.png")
    flags = {"dataset_dir": data, "train_dir": tmp_path / "run", "checkpoint_path": tiny_run}
    flags |= {"preset": "finetune", "max_number_of_steps": 2, "seed": 1}
    with pytest.raises(UserError, match=r"say nothing of 3 of the model's 4.*patience out"):
        tasks.train("classification", **flags, early_stopping_patience=1)
    run = tasks.train("classification", **flags)
    assert "So they choose nothing" in capfd.readouterr().err
    assert run.best_scores["global_step"] == 2 and not list(tmp_path.rglob("fitted.npz"))
    assert score(run.best, data, tmp_path)["missing_classes"] == list(tiny.COLOURS)
    assert "warning: the scores say nothing of 3" in capfd.readouterr().err


def test_masks_of_one_class_are_refused(tmp_path):
    shapes = make_shapes.write(tmp_path / "shapes", 4, 1, (17, 17))
    (shapes / "labels.txt").unlink()
    for path in shapes.glob("masks/*"):
        Image.open(path).point(lambda label: min(label, 1)).save(path)
    flags = FLAGS["segmentation"] | {"dataset_dir": shapes, "train_dir": tmp_path / "run"}
    with pytest.raises(UserError, match="with label 0 ignored, the masks have one class"):
        tasks.train("segmentation", **flags, ignore_label=0)


def test_a_threshold_gains_nothing_on_the_images_that_fitted_it():
    random, labels, gains = np.random.default_rng(0), np.arange(40) % 2, {False: [], True: []}
    for _ in range(40):
        measured = {"logits": random.normal(size=(40, 2)).astype(np.float32), "label": labels}
        verdict = calibration.settings(calibration.fit(measured, None, False), None, None)
        plain = np.mean(measured["logits"].argmax(1) == labels)
        for has_fitted, found in gains.items():
            judged = calibration.judged(measured, verdict, np.full(40, has_fitted), False)
            accuracy, loss = np.mean(judged["prediction"] == labels), judged["loss"].mean()
            found.append([accuracy - plain, np.log(2) - loss])
    flattered, reported = (np.mean(found, 0) for found in gains.values())
    assert reported[0] < 0.01 < flattered[0] and reported[1] < 0 < flattered[1]


def test_evaluation_scores_the_images_of_the_calibration_as_validation_did(scenes, tmp_path):
    run = train(scenes / "data", tmp_path / "run", eval_every_n_steps=1, calibrate=True)
    tasks.export(checkpoint_path=run.best, format="tflite", output_file=tmp_path / "m.tflite")
    for weights in (run.best, tmp_path / "m.tflite"):
        result = score(weights, scenes / "data", tmp_path)
        assert {name: result[name] for name in run.best_scores} == pytest.approx(
            run.best_scores, rel=1e-4
        )
    answers = tasks.predict(checkpoint_path=run.best, images=scenes / "data" / "val")
    truths = [{x.name: x.probability for x in a.classes}[a.file.split("/")[-2]] for a in answers]
    assert -np.log(truths).mean() < result["Loss"]


@pytest.mark.parametrize(("tags", "each"), [(400, 3), (2000, 2), (5, 1)])
def test_about_the_fraction_is_held_back_however_rare_the_tags_are(tags, each, tmp_path):
    random, lines = np.random.default_rng(0), ["file,tags"]
    for number in range(400):
        scene(number, 8).save(tmp_path / f"{number}.png")
        lines.append(f"{number}.png,{'|'.join(f't{x}' for x in random.choice(tags, each, False))}")
    (tmp_path / "train.csv").write_text("\n".join(lines))
    held = datasets.open_dataset(tmp_path, datasets.Tags).split("val", validation_fraction=0.15)
    assert held.num_examples == pytest.approx(60, abs=12)


@pytest.mark.parametrize("is_leaky", [False, True])
def test_a_split_that_joins_others_is_no_leak(is_leaky, tmp_path):
    shapes = make_shapes.write(tmp_path / "shapes", 6, 2, (17, 17))
    training, validation = ((shapes / f"{x}.txt").read_text().split() for x in ("train", "val"))
    lists = {"train": training[:4], "train_aug": training, "trainval": training[:4] + validation}
    for name, ids in (lists | {"val": validation + training[:is_leaky]}).items():
        (shapes / f"{name}.txt").write_text("\n".join(ids))
    flags = {"dataset_dir": shapes, "output_dir": tmp_path, "splits": f"{','.join(lists)},val"}
    if is_leaky:
        with pytest.raises(SystemExit, match="1"):
            check_data.main(words(flags))
    else:
        check_data.main(words(flags))
    assert (tmp_path / "problems.csv").read_text().count("in two splits") == is_leaky
