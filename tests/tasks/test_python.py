"""What only the Python calls have: images in memory, a model that stays loaded, shown results."""

import html
import io
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow.python.framework.func_graph import FuncGraph

from slimtrain import datasets, tasks
from slimtrain.datasets.formats.arrays import Arrays
from slimtrain.errors import UserError
from tests import tiny
from tests.support import assert_same_tensors, logged, saved
from tests.tasks.every_task import FLAGS, tilt

NAMES = list(tiny.COLOURS)
NUMBERS = np.arange(30) % 3
_MEANS = np.array([*tiny.COLOURS.values()])[NUMBERS, None, None]
IMAGES = np.random.default_rng(0).normal(_MEANS, 30, (30, 12, 14, 3)).clip(0, 255).astype(np.uint8)
LABELS = [NAMES[number] for number in NUMBERS]
SHORT = {"model_name": "tiny", "batch_size": 4, "max_number_of_steps": 2, "seed": 0}
SHORT |= {"recalibrate_batch_norm": False}


@pytest.fixture(scope="module")
def model(tiny_run):
    return tasks.load(checkpoint_path=tiny_run, batch_size=4)


def logits(answers):
    return np.array([answer.outputs["logits"] for answer in answers])


def as_bytes(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def files():
    photo = Image.fromarray(np.concatenate(IMAGES[:2]))
    (turned := Image.Exif())[0x0112] = 6
    clear = photo.convert("RGBA")
    clear.paste((0, 0, 0, 0), (0, 0, 14, 9))
    return {
        "turned.png": as_bytes(photo, "PNG", exif=turned),
        "turned.jpg": as_bytes(photo, "JPEG", exif=turned),
        "plain.jpg": as_bytes(photo, "JPEG"),
        "clear.png": as_bytes(clear, "PNG"),
        "palette.png": as_bytes(photo.quantize(4), "PNG", transparency=0),
        "palette.gif": as_bytes(photo.quantize(4), "GIF"),
        "deep.png": as_bytes(Image.fromarray(IMAGES[0, ..., 2].astype(np.uint16) * 16), "PNG"),
        "inks.tif": as_bytes(photo.convert("CMYK"), "TIFF"),
    }


@pytest.mark.parametrize(("name", "data"), files().items(), ids=list(files()))
def test_bytes_and_pil_images_give_what_their_file_gives(name, data, model, tmp_path):
    (path := tmp_path / name).write_bytes(data)
    expected = model.predict(path).outputs["logits"]
    with Image.open(path) as opened:
        same = [data, opened, path]
        np.testing.assert_allclose(logits(model.predict(same)), [expected] * 3, atol=1e-5)
        # Pillow's pixels of a JPEG are a few levels from TensorFlow's.
        decoded = model.predict(opened.copy()).outputs["logits"]
    np.testing.assert_allclose(decoded, expected, atol=0.05 if name == "plain.jpg" else 1e-5)


def test_arrays_give_what_their_files_give(model, tiny_run, tmp_path):
    grey, clear = IMAGES[0, ..., 0], np.dstack([IMAGES[1], np.tri(12, 14, dtype=np.uint8) * 255])
    for number, array in enumerate([grey, grey, clear, *IMAGES[:3]]):
        Image.fromarray(array).save(tmp_path / f"{number}.png")
    expected = logits(tasks.predict(checkpoint_path=tiny_run, images=tmp_path))
    arrays = [grey, grey[..., None], clear, tf.constant(IMAGES[:3])]
    for answers in (model.predict(arrays), tasks.predict(checkpoint_path=tiny_run, images=arrays)):
        np.testing.assert_allclose(logits(answers), expected, atol=1e-5)
        assert answers[4].file == "images[4]"


def test_one_image_gets_one_answer_and_all_else_a_list(model, tmp_path):
    Image.fromarray(IMAGES[2]).save(path := tmp_path / "a.png")
    for one in (IMAGES[2], path, str(path), path.read_bytes(), Image.fromarray(IMAGES[2])):
        assert model.predict(one).classes[0].name == "red"
    for several in (IMAGES[2:3], [IMAGES[2]], tmp_path, iter([path]), np.array([str(path)])):
        assert [answer.classes[0].name for answer in model.predict(several)] == ["red"]


def test_later_calls_trace_nothing(model, photos, monkeypatch):
    model.predict(IMAGES[:5])  # A batch of four, and one of one.
    monkeypatch.setattr(FuncGraph, "__init__", lambda *_, **__: pytest.fail("it traces"))
    assert [answer.classes[0].name for answer in model.predict(IMAGES)] == LABELS
    assert len(model.predict([photos / "validation" / "red", IMAGES[0, :7]])) == 6
    with ThreadPoolExecutor(3) as threads:
        assert [x.classes[0].name for x in threads.map(model.predict, IMAGES[:6])] == LABELS[:6]


def test_large_photos_are_shrunk_in_each_call(tiny_run):
    flags = {"checkpoint_path": tiny_run, "shrink_images_to": 6}
    model, expected = tasks.load(**flags), logits(tasks.predict(images=IMAGES[:3], **flags))
    model.predict(IMAGES[5])
    np.testing.assert_allclose(logits(model.predict(IMAGES[:3])), expected, atol=1e-5)


def a_stack():
    first, second = map(Image.fromarray, IMAGES[:2])
    return as_bytes(first, "TIFF", save_all=True, append_images=[second])


def closed():
    with Image.open(io.BytesIO(files()["plain.jpg"])) as image:
        return image


@pytest.mark.parametrize(
    ("images", "said"),
    [
        (IMAGES[0] / 255, r"images\[0\] is float64.*uint8"),
        (IMAGES[0].astype(int), "is int64"),
        (IMAGES[0].transpose(2, 0, 1), "channels come first"),
        (IMAGES.transpose(0, 3, 1, 2), "channels come first"),
        (IMAGES[..., 0], "batch of grey"),
        (IMAGES[0, :0], r"shape \[0, 14, 3\]"),
        (IMAGES[None], "has the shape"),
        (IMAGES[0].tolist(), "of type int"),
        ([IMAGES[0], None], r"images\[1\] is of type NoneType"),
        ({"image": IMAGES[0]}, "of type dict"),
        ([], "no image"),
        ([IMAGES[0], "absent.png"], "absent.png, cannot be read"),
        ("absent.png", "skipped 1 of 1"),
        ([b"words", IMAGES[0]], "skipped 1 of 2"),
        (a_stack(), "TIFF stack"),
        (closed(), "Pillow cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_image_or_has_two_readings_is_refused(images, said, model):
    with pytest.raises(UserError, match=said):
        model.predict(images)
    assert model.predict(IMAGES[0]).classes[0].name == "blue"


def test_outputs_refuses_pixels_that_are_not_prepared(model):
    for pixels in (IMAGES[:2, :8, :8], tf.constant(IMAGES[:2, :8, :8]), [IMAGES[0, :8, :8]]):
        with pytest.raises(UserError, match="prepared images"):
            model.outputs(pixels)
    prepared = model.prepare(tf.constant(IMAGES[0]), False, tf.zeros(2, tf.int64))
    expected = logits(model.predict(IMAGES[:1]))
    np.testing.assert_allclose(model.outputs(prepared[None])["logits"], expected, atol=1e-5)


def test_arrays_train_as_their_files_do_and_resume(tmp_path):
    order = np.argsort(NUMBERS, kind="stable")
    for place, row in enumerate(order):
        (folder := tmp_path / "data" / LABELS[row]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[row]).save(folder / f"{place:02}.png")
    flags = SHORT | {"max_number_of_steps": 4}
    tasks.train("classification", dataset_dir=tmp_path / "data", train_dir=tmp_path / "a", **flags)
    data = {"images": IMAGES[order], "labels": np.array(LABELS)[order], "train_dir": tmp_path / "b"}
    tasks.train("classification", **data, **SHORT)
    tasks.train("classification", **data, **flags)
    assert_same_tensors(*(saved(tmp_path / name / "model.ckpt-4") for name in "ab"))
    with pytest.raises(UserError, match="30 training images are new"):
        tasks.train("classification", **data | {"images": 255 - IMAGES}, **flags)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Each image comes twice, and a class has a name that a page must escape."""
    data = {"images": [*IMAGES, *IMAGES], "labels": [*NUMBERS] * 2}
    data |= {"class_names": ["<b>blue", "green", '"red']}
    flags = SHORT | {"validation_fraction": 0.3, "eval_every_n_steps": 2, "log_every_n_steps": 1}
    return data, tasks.train(
        "classification", train_dir=tmp_path_factory.mktemp("run"), **data, **flags
    )


def test_an_evaluation_scores_what_was_held_back_and_shows_its_report(trained, tmp_path):
    data, run = trained
    result = tasks.evaluate(checkpoint_path=run.best, eval_dir=tmp_path, **data)
    assert result["Loss"] == pytest.approx(run.best_scores["Loss"], rel=1e-5)
    held = run.dataset.split("validation", validation_fraction=0.3)
    rows = [int(re.search(r"\d+", held.name_of(i))[0]) for i in range(held.num_examples)]
    assert result["examples"] == len(rows) == 2 * len({row % 30 for row in rows}) < 30
    page = Path(result.report).read_text()
    Path(result.report).unlink()
    framed = re.fullmatch(r'<iframe [^<>]* srcdoc="([^"<>]*)"></iframe>', result._repr_html_())
    assert html.unescape(framed[1]) == page
    assert "&lt;b&gt;blue" in page
    assert "<b>blue" not in page


def test_a_run_has_its_history(trained):
    run = trained[1]
    lines = [line for line in logged(Path(run.options.train_dir)) if "total_loss" in line]
    assert run.history["total_loss"].tolist() == [[x["step"], x["total_loss"]] for x in lines]
    assert run.history["validation/Accuracy"].tolist() == [[2, run.best_scores["Accuracy"]]]


def test_compare_ranks_runs(tiny_flags, tiny_run, tmp_path):
    flags = tiny_flags | {"max_number_of_steps": 0, "train_dir": tmp_path / "untrained"}
    runs = [tasks.train("classification", **flags), tiny_run]
    found = tasks.compare(runs, images=IMAGES, labels=LABELS, output_file=tmp_path / "c.html")
    assert list(found) == [str(tiny_run), str(tmp_path / "untrained")]
    assert found[str(tiny_run)]["Accuracy"] == 1
    assert "worse (p = " in repr(found)
    assert "Comparison of" in found._repr_html_()
    with pytest.raises(UserError, match="two runs or more"):
        tasks.compare(tiny_run)


MASKS = (IMAGES[..., 0] > 128).astype(np.int64)
TASKS = {
    "tags": (SHORT, [[name, "old"] for name in LABELS], r"<Tagged of images\[0\]: .*(%|no tag)"),
    "values": (SHORT | {"model_name": "lenet"}, NUMBERS + 0.5, r"<Measured of images\[0\]: -?\d"),
    "segmentation": ({"class_names": ["a", "b"]}, MASKS, r"<Mask of images\[0\]: [\d.]+% [ab]"),
    "ws_dan": ({}, LABELS, r": [\d.]+% \w+, [\d.]+% \w+, [\d.]+% \w+>"),
    "tilt": ({}, None, r"<Values of images\[0\]: -?\d"),
}


@pytest.mark.parametrize("name", TASKS)
def test_each_kind_of_task_goes_from_arrays_to_an_answer(name, tmp_path, monkeypatch):
    tilt()
    own, labels, shown = TASKS[name]
    flags = {"max_number_of_steps": 1, "recalibrate_batch_norm": False} | FLAGS.get(name, {}) | own
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "You are using a softmax")
        run = tasks.train(name, images=IMAGES, labels=labels, train_dir=tmp_path, **flags)
    unseen = {"images": 255 - IMAGES, "labels": labels}
    assert tasks.evaluate(checkpoint_path=tmp_path, eval_dir=tmp_path, **unseen)["examples"] == 30
    model = tasks.load(checkpoint_path=run.checkpoint)
    assert re.search(shown, repr(answer := model.predict(IMAGES[0])))
    if name == "segmentation":
        assert answer.outputs["labels"].shape == (12, 14)
        found, expected = (model.outputs(x) for x in (IMAGES[:1], tf.cast(IMAGES[:1], tf.float32)))
        np.testing.assert_array_equal(found["probabilities"], expected["probabilities"])
    else:
        with pytest.raises(UserError, match="prepared images"):
            model.outputs(IMAGES)
    monkeypatch.setattr(FuncGraph, "__init__", lambda *_, **__: pytest.fail("it traces"))
    assert repr(model.predict(IMAGES[0])) == repr(answer) != ""
    model.predict(IMAGES[1, :9])


def test_an_answer_of_your_own_shows_its_rows():
    class Tilted(tasks.Answer):
        def rows(self):
            return [{"degrees": 3}]

    assert repr(Tilted("a.png", {})) == "<Tilted of a.png: degrees=3>"
    assert len(repr(tasks.Values("a.png", {"features": np.zeros(2048)}))) < 200


def opened(kind, labels, names=None, images=IMAGES[:3], **more):
    return datasets.open_dataset(Arrays(images, labels, names, **more), kind)


CLASSES, TAGS, VALUES = datasets.Classes, datasets.Tags, datasets.Values


@pytest.mark.parametrize(
    ("kind", "labels", "names", "expected", "expected_names"),
    [
        (CLASSES, [2, 0, 1], None, [2, 0, 1], None),
        (CLASSES, np.array([[1.0], [0], [1]]), None, [1, 0, 1], None),
        (CLASSES, [True, False, True], ["no", "yes"], [1, 0, 1], ["no", "yes"]),
        (CLASSES, tf.one_hot([2, 0, 1], 3), None, [2, 0, 1], None),
        (CLASSES, ["b", "None", "b"], None, [1, 0, 1], ["None", "b"]),
        (CLASSES, ["b", "a", "b"], ["b", "c", "a"], [0, 2, 0], ["b", "c", "a"]),
        (TAGS, [[0, 1], [0, 0], [1, 1]], None, [[0, 1], [0, 0], [1, 1]], None),
        (TAGS, [["b"], [], {"a", "b"}], None, [[0, 1], [0, 0], [1, 1]], ["a", "b"]),
        (TAGS, [[10], [], [2, 10]], None, [[0, 1], [0, 0], [1, 1]], ["2", "10"]),
        (TAGS, [[1], [], [0, 1]], ["a", "b"], [[0, 1], [0, 0], [1, 1]], ["a", "b"]),
        (VALUES, [1.125, 2, 1e10 + 0.5], None, [[1.125], [2], [1e10 + 0.5]], None),
        (VALUES, np.eye(3)[:, :2], ["x", "y"], [[1, 0], [0, 1], [0, 0]], ["x", "y"]),
    ],
)
def test_labels_are_read_in_their_usual_forms(kind, labels, names, expected, expected_names):
    source = opened(kind, labels, names).split()
    assert (source.labels.tolist(), source.class_names) == (expected, expected_names)


def test_masks_keep_their_labels_in_any_form(tmp_path):
    (palette := Image.fromarray(MASKS[1].astype(np.uint8))).putpalette([9, 9, 9, 200, 0, 0])
    Image.fromarray(MASKS[2].astype(np.uint8)).save(tmp_path / "mask.png")
    source = opened(
        datasets.Masks, [MASKS[0, ..., None] > 0, palette, tmp_path / "mask.png"]
    ).split()
    for row in range(3):
        np.testing.assert_array_equal(source.read(tf.constant(row))["label"], MASKS[row])


def test_a_split_for_validation_is_numbered_alike(photos):
    paths = sorted((photos / "train" / "red").iterdir())[:2]
    held = {"validation_images": paths, "validation_labels": ["c", "b"]}
    data = opened(CLASSES, ["a", "b", "c"], images=IMAGES[:3, ..., 0], **held)
    source = data.split(data.validation_split)
    assert (source.labels.tolist(), source.name_of(0)) == ([2, 1], str(paths[0]))


@pytest.mark.parametrize(
    ("kind", "labels", "names", "said"),
    [
        (CLASSES, None, None, "3 images and 0 labels"),
        (CLASSES, [0, 1], None, "3 images and 2 labels"),
        (CLASSES, [0, 1, 0.5], None, "0.5.*targets='values'"),
        (CLASSES, [0, 1, -1], None, "is -1"),
        (CLASSES, ["a", "b", np.nan], None, "nan, among names"),
        (CLASSES, [[1, 1], [0, 1], [1, 0]], None, "targets='tags'"),
        (CLASSES, ["a", "b", "c"], ["a", "b"], "'c' is not in class_names"),
        (CLASSES, [0, 1, 2], ["a", "b"], "outside the 2 classes"),
        (CLASSES, [0, 1, 1], {0: "a", 1: "b"}, "must be a list"),
        (TAGS, ["a;b", "a", "b"], None, "list of tags"),
        (TAGS, np.full((3, 2), 0.5), None, "matrix of 0 and 1"),
        (TAGS, [[0, 0, 1], [0, 1, 2], [1, 0, 0]], None, "matrix of 0 and 1"),
        (VALUES, [1, 2, np.nan], None, "finite"),
        (VALUES, np.eye(3), ["x"], "a column for each name"),
        (datasets.Masks, MASKS[:3] / 2, None, "whole numbers"),
        (datasets.Masks, MASKS[:3] - 1, None, "from -1"),
        (datasets.Masks, MASKS[:3, :5], None, r"labels\[0\]: the mask is 14 x 5"),
        (datasets.Targets, [0, 1, 2], None, "takes no labels"),
    ],
)
def test_labels_that_do_not_fit_are_refused(kind, labels, names, said):
    with pytest.raises(UserError, match=said):
        opened(kind, labels, names).split()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"dataset_dir": "photos"}, "Give it or those"),
        ({"images": "photos"}, "A folder goes in dataset_dir"),
        ({"label_column": "kind"}, "no effect"),
        ({"dataset_name": "flowers"}, "no effect"),
        ({"group_by": "patient"}, "no column 'patient'"),
    ],
)
def test_flags_for_files_are_refused_beside_arrays(flags, said, tmp_path):
    data = {"images": IMAGES, "labels": LABELS, "validation_fraction": 0.2}
    with pytest.raises(UserError, match=said):
        tasks.train("classification", train_dir=tmp_path, **SHORT | data | flags)
