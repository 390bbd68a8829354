"""Every format gives the model's logits, and replaces nothing unless it does."""

import io
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from slimtrain import checkpoints, export, export_inference_graph, layers, nets
from slimtrain.export import comparison, saved_model
from tests.export.support import (
    FILE_NAMES,
    exported,
    logits_of,
    read_graph,
    run_graph,
    write_checkpoint,
)
from tests.support import refusal, relative_error

IMAGES = np.random.default_rng(0).uniform(-1, 1, (3, 8, 8, 3)).astype(np.float32)


def model_of(run, averaged=False):
    model = nets.build("tiny", 3)
    checkpoints.assign_from_checkpoint(run, checkpoints.averaged(model) if averaged else model)
    return model


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("format", FILE_NAMES)
def test_plain_and_then_averaged_weights_give_their_logits(format, float_run, tmp_path, capfd):
    plain, averaged = (model_of(float_run, a)(IMAGES)[0] for a in (False, True))
    assert relative_error(plain, averaged) > 1e-2
    for decay, expected in ((0, plain), (0.9, averaged)):
        capfd.readouterr()
        path = exported(tmp_path, format, checkpoint_path=float_run, moving_average_decay=decay)
        out, err = capfd.readouterr()
        assert relative_error(logits_of(path, IMAGES), expected) < 1e-4
        assert "float32 [?,8,8,3]" in out
        assert "float32 [?,3]" in out
        assert [line.split()[0] for line in err.splitlines()] == ["Model:", "Using"]
        assert list(tmp_path.iterdir()) == [path]


def test_a_saved_model_names_the_classes_of_encoded_images(float_run, photos, tmp_path):
    path = exported(tmp_path, "saved_model", checkpoint_path=float_run)
    encoded = []
    for name, kind, mode in (
        ("red", "PNG", "RGBA"),
        ("blue", "JPEG", "RGB"),
        ("green", "BMP", "RGB"),
    ):
        Image.open(photos / "validation" / name / "0.png").convert(mode).save(
            b := io.BytesIO(), kind
        )
        encoded.append(b.getvalue())
    answer = tf.saved_model.load(path).signatures["classify_encoded"](encoded=tf.constant(encoded))
    best = answer["probabilities"].numpy().argmax(axis=1)
    assert list(answer["class_names"].numpy()[range(3), best]) == [b"red", b"blue", b"green"]


def test_a_keras_export_names_the_layers_that_slimtrain_lacks(tmp_path):
    @layers.serializable
    class Mine(keras.layers.ReLU):
        pass

    model = keras.Sequential([keras.Input(IMAGES.shape[1:]), Mine()])
    signature = export.Signature(tf.TensorSpec([None, 8, 8, 3]), lambda f, x: {"y": f(x)}, IMAGES)
    report = export.write(export.Exportable(model, signature), tmp_path / "m.keras", "keras")
    assert "after `import slimtrain.layers` and the code that defines Mine:" in str(report)


def test_another_task_can_export_labels_for_pixels_of_any_size(tmp_path):
    model = nets.build(
        "mobilenet_v1_025", 0, input_shape=(None, None, 3), final_endpoint="Conv2d_0"
    )

    def labels(model, pixels):
        return {"labels": tf.argmax(model(tf.cast(pixels, tf.float32))[0], -1)}

    pixels = np.random.default_rng(0).integers(0, 4, (1, 9, 14, 3), np.uint8)
    spec = tf.TensorSpec([1, None, None, 3], tf.uint8, "ImageTensor")
    signature = export.Signature(spec, labels, pixels[:, :6, :6])
    exportable = export.Exportable(model, signature, {"labels": "SemanticPredictions"})
    for format in ("graphdef", "saved_model", "tflite"):
        report = export.write(exportable, tmp_path / FILE_NAMES[format], format)
        assert "ImageTensor  uint8 [1,?,?,3]" in str(report)
    actual = run_graph(read_graph(tmp_path / "m.pb"), pixels, "SemanticPredictions", "ImageTensor")
    np.testing.assert_array_equal(actual, labels(model, pixels)["labels"])


@pytest.mark.parametrize("format", ["graphdef", "saved_model"])
def test_an_export_that_disagrees_leaves_the_old_one(
    format, float_run, tmp_path, monkeypatch, capfd
):
    path = exported(tmp_path, format, checkpoint_path=float_run)
    before, compare = contents(tmp_path), comparison.compare

    def compare_with_other_weights(exportable, trial):
        checkpoints.assign_from_checkpoint(float_run, exportable.model)
        return compare(exportable, trial)

    monkeypatch.setattr(comparison, "compare", compare_with_other_weights)
    given = {"output_file": path, "format": format, "checkpoint_path": float_run}
    message = refusal(export_inference_graph, given | {"moving_average_decay": 0.9}, capfd)
    assert "logits are off by" in message
    assert contents(tmp_path) == before


def test_an_interrupted_export_leaves_nothing(float_run, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(saved_model, "try_out", interrupt)
    with pytest.raises(SystemExit):
        exported(tmp_path, "saved_model", checkpoint_path=float_run)
    assert not contents(tmp_path)


def test_weights_that_are_not_finite_are_refused(tmp_path, capfd):
    nans = {"Tiny/Logits/biases": np.float32([0, np.nan, 0])}
    source = write_checkpoint(tmp_path / "run", nets.build("tiny", 3), **nans)
    given = {"output_file": tmp_path / "m.pb", "checkpoint_path": source, "model_name": "tiny"}
    assert "not finite" in refusal(export_inference_graph, given, capfd)
    assert list(tmp_path.iterdir()) == [tmp_path / "run"]


@pytest.mark.parametrize(
    ("format", "name", "fault"),
    [
        ("saved_model", "run", "no part of an export"),
        ("saved_model", "mine", "holds variables"),
        ("saved_model", "run/run.yaml", "is a file"),
        ("graphdef", "run", "is a folder"),
        ("graphdef", "run/model.ckpt-30.index", "the checkpoint itself"),
        ("graphdef", "run/run.yaml/m.pb", "cannot write"),
        ("keras", "m.h5", "*.keras"),
    ],
)
def test_a_path_that_does_not_suit_is_left_alone(format, name, fault, float_run, tmp_path, capfd):
    run = shutil.copytree(float_run, tmp_path / "run")
    (tmp_path / "mine" / "variables").mkdir(parents=True)
    before = contents(tmp_path)
    given = {"output_file": tmp_path / name, "format": format, "checkpoint_path": run}
    assert fault in refusal(export_inference_graph, given, capfd)
    assert contents(tmp_path) == before
