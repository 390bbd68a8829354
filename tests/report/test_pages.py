import base64
import csv
import io
import re
import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from examples import make_shapes
from slimtrain import (
    checkpoints,
    datasets,
    eval_image_classifier,
    eval_segmentation,
    evaluation,
    train_image_classifier,
    train_segmentation,
)
from slimtrain.report.class_page import write_classification
from slimtrain.report.page import Subject
from tests import tiny
from tests.datasets.support import record, write_records
from tests.support import words
from tests.tasks.segmentation.support import tiny_flags

MARKUP = ["<img src=x onerror=alert(1)>", '"><style>*{color:red}', "{{ 7 * 7 }} &amp; 猫"]


def cells(page, rows):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    return page.locator(rows).evaluate_all(script)


def colours(page, images):
    """The mean colour of each picture."""
    uris = page.locator(images).evaluate_all("images => images.map(image => image.src)")
    opened = [Image.open(io.BytesIO(base64.b64decode(uri.split(",")[1]))) for uri in uris]
    return [np.mean(image, axis=(0, 1)) for image in opened]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Has learned blue, green and red, under the names of `MARKUP` in their sorted order."""
    folder = tmp_path_factory.mktemp("run")
    names = dict(zip(sorted(MARKUP), tiny.COLOURS.values(), strict=True))
    flags = {"dataset_dir": tiny.write_photos(folder / "photos", colours=names)}
    flags |= {"train_dir": folder, "model_name": "tiny", "batch_size": 8, "seed": 1}
    flags |= {"optimizer": "momentum", "learning_rate": 0.1, "max_number_of_steps": 40}
    flags |= {"eval_every_n_steps": 20, "moving_average_decay": 0.5, "preprocessing_name": "lenet"}
    train_image_classifier.main(words(flags))
    return folder


def evaluate(checkpoint, data, folder, **more):
    places = {"checkpoint_path": checkpoint, "dataset_dir": data, "eval_dir": folder}
    eval_image_classifier.main(words(places | more))
    return folder


def test_a_classifiers_page_tells_its_mistakes_and_names_stay_text(run, show, tmp_path):
    blue, green, red = sorted(MARKUP)
    data = shutil.copytree(run / "photos" / "validation", tmp_path / "data")
    shutil.move(data / blue / "0.png", data / red / "<b>'\".png")
    (data / green / "1.png").write_bytes((data / green / "1.png").read_bytes()[:60])
    with pytest.raises(SystemExit):
        evaluate(run, data, tmp_path, moving_average_decay=0.5)
    page = show(tmp_path)
    header = page.inner_text("header")
    # Wilson's interval for 13 of 14.
    for fact in ("92.9%", "68.5% to 98.7%", "model.ckpt-40", "moving averages at step 40"):
        assert fact in header
    assert f"{green}/1.png" in page.inner_text("#unreadable")
    assert page.locator("#curves h3").all_inner_texts() == ["Loss", "Scores", "Learning rate"]
    assert cells(page, "#classes tbody tr") == [
        [red, "6", "83.3%", "100.0%"],
        [blue, "4", "100.0%", "80.0%"],
        [green, "4", "100.0%", "100.0%"],
    ]
    matrix = [[blue, "4", "", ""], [green, "", "4", ""], [red, "1", "", "5"]]
    assert cells(page, ".matrix tbody tr") == matrix
    caption = page.inner_text("#mistakes figcaption").splitlines()
    assert caption[1:] == [f"Said {blue}", f"Labelled {red}", f"{red}/<b>'\".png"]
    np.testing.assert_allclose(colours(page, ".why > img"), [tiny.COLOURS["blue"]], atol=10)


def test_weights_alone_have_no_curves_and_a_clean_score_no_mistakes(run, show, tmp_path):
    for file in run.glob("model.ckpt-40.*"):
        shutil.copy(file, tmp_path)
    page = show(evaluate(tmp_path, run / "photos", tmp_path, preprocessing_name="lenet"))
    assert page.locator("#curves, img, .pairs").count() == 0
    assert "There are none." in page.inner_text("#mistakes")
    assert "The plain weights" in page.inner_text("header")


class MislabelledRed(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    PIXELS = np.full((9, 9, 3), tiny.COLOURS["red"], np.uint8)

    def _info(self):
        label = tfds.features.ClassLabel(names=sorted(MARKUP))
        features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        return {"test": self._generate_examples()}

    def _generate_examples(self):
        yield 0, {"image": self.PIXELS, "label": 0}


@pytest.mark.parametrize("kind", ["records", "tfds"])
def test_pictures_come_from_records_too(kind, run, show, tmp_path):
    image = (run / "photos" / "validation" / max(MARKUP) / "0.png").read_bytes()
    if kind == "records":
        write_records(tmp_path / "red_test_00000-of-00001.tfrecord", [record(0, image)])
    name = {"dataset_name": "tfds:mislabelled_red"} if kind == "tfds" else {}
    page = show(evaluate(run, tmp_path, tmp_path / "eval", **name))
    np.testing.assert_allclose(colours(page, "img"), [tiny.COLOURS["red"]], atol=10)


@pytest.fixture(scope="module")
def large(run, tmp_path_factory):
    """The report on 50,000 images of 1,001 classes. Class 7 is always taken for class 900."""
    folder, random = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    noise = folder / "noise.png"
    Image.fromarray(random.integers(0, 256, (300, 400), np.uint8)).save(noise)
    paths = [str(noise)] * 49_999 + [str(folder / "gone.png")]
    labels = np.arange(50_000) % 1000 + 1
    answers = np.where(random.random(50_000) < 0.7, labels, random.integers(0, 1001, 50_000))
    answers[labels == 7], answers[-1] = 900, 0
    sure = np.linspace(0, 1, 50_000)
    scores = evaluation.ClassifierScores(np.arange(50_000), labels, answers, sure, sure > 0.1, sure)
    source = datasets.Source(datasets.ImageFiles(paths, 1), "noise")
    checkpoint = checkpoints.open_checkpoint(str(run))
    subject = Subject("large", checkpoint, source, lambda label: f"{label}{'w' * 200}")
    write_classification(str(folder), subject, scores, 1001)
    return folder


def test_a_thousand_classes_make_a_small_page_that_leads_with_the_worst(large, show):
    assert (large / "report.html").stat().st_size < 1_500_000
    page = show(large)
    rows = cells(page, "#classes tbody tr")
    assert (len(rows), rows[0][0][:2], rows[0][1:3]) == (1001, "7w", ["50", "0.0%"])
    truth, answer, *figures = cells(page, ".pairs tbody tr")[0]
    assert (truth[:2], answer[:4], figures) == ("7w", "900w", ["50", "100.0%"])
    sums = [sum(int(cell or 0) for cell in row[1:]) for row in cells(page, ".matrix tbody tr")]
    assert sums == [50] * 24
    assert (page.locator("#mistakes figure").count(), page.locator("img").count()) == (24, 23)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_the_contrast_that_wcag_asks_for(scheme, large, show):
    page = show(large, scheme)

    def luminance(selector, name):
        colour = page.eval_on_selector(selector, f"element => getComputedStyle(element).{name}")
        rgb = np.array(re.findall(r"\d+", colour), float) / 255
        return ((rgb + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    grounds = [luminance(part, "backgroundColor") for part in ("body", ".card")]
    assert (grounds[0] < 0.5) == (scheme == "dark")
    for selector in ("h1", ".note", ".wrong", "summary", ".line0", ".line1"):
        ink = luminance(selector, "color")
        assert min(max(ink / ground, ground / ink) for ground in grounds) >= 4.5, selector


def test_a_segmenters_page_shows_the_worst_images_and_typical_ones(show, tmp_path):
    data = make_shapes.write(tmp_path / "shapes", 4, 11, (29, 21))
    (data / "labels.txt").unlink()
    Image.new("L", (29, 21), 255).save(data / "masks" / "val_010.png")
    train_segmentation.main(words(tiny_flags(data, tmp_path) | {"recalibrate_batch_norm": False}))
    places = {"dataset_dir": data, "checkpoint_dir": tmp_path, "eval_logdir": tmp_path}
    eval_segmentation.main(words(places))
    *answers, ignored = csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines())
    assert (len(answers), ignored["pixels"], ignored["mean_iou"]) == (10, "0", "")
    matrix = np.loadtxt(tmp_path / "confusion_matrix.csv", delimiter=",", skiprows=1)[:, 1:]
    right = sum(int(row["pixels"]) * float(row["pixel_accuracy"]) for row in answers)
    assert right == pytest.approx(matrix.trace())

    page = show(tmp_path)
    ious = matrix.diagonal() / (matrix.sum(0) + matrix.sum(1) - matrix.diagonal())
    shown = {row[0]: row[2] for row in cells(page, "#classes tbody tr")}
    assert shown == {str(label): f"{iou:.1%}" for label, iou in enumerate(ious)}
    ranked = [row["file"] for row in sorted(answers, key=lambda row: float(row["mean_iou"]))]
    worst, typical = (
        page.locator(f"#{part} .file").evaluate_all("files => files.map(file => file.title)")
        for part in ("worst", "typical")
    )
    ranked = [path.partition("shapes/")[2] for path in ranked]
    assert (worst, set(typical)) == (ranked[:4], set(ranked[4:8]))
    sizes = page.evaluate("[...document.images].map(i => [i.naturalWidth, i.naturalHeight])")
    assert sizes == [[29, 21]] * 24
    assert page.locator("#curves").count() == 1
