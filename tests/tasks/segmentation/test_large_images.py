"""An image is taken at the scale of training, or in tiles."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from slimtrain import datasets, layers, predict
from slimtrain.errors import UserError
from slimtrain.evaluation import pixel_labeller
from slimtrain.flags.draft import Command
from slimtrain.tasks import Weights, resolve
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.segmentation.segmenter import Segmenter
from tests.support import refusal, words
from tests.tasks.segmentation.support import pixels


def enlarged(labels, size):
    return layers.resize_nearest(labels[..., None], size)[..., 0].numpy()


def test_a_large_image_is_seen_at_the_scale_of_training(run, shapes, tmp_path, caplog):
    small, large = shapes / "images/val_000.png", tmp_path / "large.png"
    Image.fromarray(pixels(small).repeat(3, 0).repeat(3, 1)).save(large)

    def labels(**flags):
        flags |= {"checkpoint_path": run, "output_dir": tmp_path}
        predict.main([*words(flags), str(small), str(large)])
        return pixels(tmp_path / "val_000_mask.png"), pixels(tmp_path / "large_mask.png")

    plain, scaled = labels()
    np.testing.assert_array_equal(scaled, enlarged(plain, (123, 147)))
    assert "scaled down to a longer side of 49" in caplog.text
    assert (labels(largest_side=0)[1] != scaled).any()
    padded, fitted = labels(image_size=49)
    np.testing.assert_array_equal(fitted, enlarged(padded, (123, 147)))


def test_a_classifier_refuses_the_side(tiny_run, photos, capfd):
    command = [f"--checkpoint_path={tiny_run}", "--largest_side=9", str(photos / "train/red")]
    assert "no segmenter" in refusal(predict, command, capfd)


@pytest.mark.parametrize(
    ("program", "recorded", "given", "side", "spared"),
    [
        ("prediction", {"largest_side": 480}, {}, 480, 0),
        ("prediction", {"largest_side": 480}, {"image_size": 300}, 300, 0),
        ("prediction", {"largest_side": 480}, {"image_size": 300, "largest_side": 0}, 0, 0),
        ("prediction", {"largest_side": 480}, {"max_resize_value": 900}, None, 0),
        ("prediction", {"largest_side": 0}, {}, 0, 0),
        ("prediction", {}, {}, 513, 2052),
        ("prediction", {"min_resize_value": 100}, {}, None, 0),
        ("evaluation", {}, {}, None, 0),
        ("evaluation", {"largest_side": 480}, {"eval_crop_size": "1025,2049"}, 2049, 0),
        ("export", {"largest_side": 480}, {}, 480, 0),
    ],
)
def test_where_the_side_comes_from(program, recorded, given, side, spared):
    options = resolved(program, recorded, given)
    assert (options.largest_side, options.spared_side) == (side, spared)


@pytest.mark.parametrize(
    ("recorded", "given", "size", "is_warned"),
    [
        ({"largest_side": 480, "data_size": "360,480"}, {}, (360, 480), False),
        ({"largest_side": 480, "data_size": "3000,4000"}, {}, (360, 480), False),
        ({"largest_side": 480}, {}, (480, 480), False),
        ({"largest_side": 257, "data_size": "100,200"}, {}, (257, 257), False),
        ({"largest_side": 480, "data_size": "360,480"}, {"crop_size": 257}, (257, 257), True),
        ({"largest_side": 4000, "data_size": "3000,4000"}, {}, (257, 257), True),
    ],
)
def test_a_tflite_export_holds_the_runs_images(recorded, given, size, is_warned, caplog):
    assert resolved("export", recorded, given | {"format": "tflite"}).crop_size == size
    assert ("would hold them" in caplog.text) == is_warned


def resolved(program, recorded, given):
    flags = {"model_variant": "jitnet", "train_crop_size": 257} | recorded
    draft = resolve.begin(Segmenter, getattr(Segmenter, f"{program}_flags"), Command(given))
    run = RunFile("segmentation", flags, 2, ["sky", "road"], 3)
    draft, _ = resolve.for_trained(Segmenter, draft, Weights(None, run))
    if program == "prediction":
        draft.freeze()
    return draft.view(Segmenter.flags)


@pytest.mark.parametrize("flag", ["image_size", "largest_side"])
def test_a_size_that_resizing_would_undo_is_refused(flag):
    with pytest.raises(UserError, match="min_resize_value"):
        resolved("prediction", {"min_resize_value": 100}, {flag: 50})


@pytest.mark.parametrize("batch_size", [1, 2])
def test_tiles_join_without_a_seam(batch_size, tmp_path, monkeypatch):
    """A label here depends on the pixels within two of it, so tiles must give the very same."""
    monkeypatch.setattr(pixel_labeller, "MOST_PIXELS", 600)
    monkeypatch.setattr(pixel_labeller, "LEAST_TILE", 17)
    random, sizes = np.random.default_rng(0), [(50, 61), (50, 61), (20, 30), (9, 100), (18, 34)]
    images = [random.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.png")

    def label(batch):
        brightest = tf.nn.max_pool2d(tf.cast(batch, tf.float32), 5, 1, "SAME")[..., 0]
        fits = tf.size(batch[0, ..., 0]) <= 600
        return {"labels": tf.cast(brightest, tf.int32), "is_finite": fits[None]}

    labeller = pixel_labeller.PixelLabeller(label, (9, 20), batch_size=batch_size)
    source = datasets.open_files(sorted(tmp_path.iterdir()))
    found = list(labeller.over(source, lambda example, seed: example)())
    assert [int(example["index"]) for example, _ in found] == list(range(5))
    for image, (_, labels) in zip(images, found, strict=True):
        np.testing.assert_array_equal(labels, label(image[None])["labels"][0])


def test_the_input_is_traced_once_for_any_number_of_passes(tmp_path):
    Image.new("RGB", (7, 5), "white").save(tmp_path / "white.png")
    traces = []

    def label(batch):
        return {"labels": tf.cast(batch[..., 0], tf.int32), "is_finite": tf.constant([True])}

    def transform(example, seed):
        traces.append(example)
        return example

    source = datasets.open_files([tmp_path / "white.png"])
    labelled = pixel_labeller.PixelLabeller(label, (9, 9)).over(source, transform)
    assert [labels.sum() for _ in range(3) for _, labels in labelled()] == [35 * 255] * 3
    assert len(traces) == 1
