"""What is particular to ONNX. The sweeps over the formats and the tasks hold the rest."""

import contextlib
import json
import os
import sys

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

from slimtrain import checkpoints, export, layers, nets, tasks
from slimtrain.errors import UserError
from slimtrain.export import onnx_file
from slimtrain.export.exported import open_export
from tests.support import relative_error

IMAGES = np.random.default_rng(0).uniform(-1, 1, (3, 10, 10, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def path(tiny_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    tasks.export(checkpoint_path=tiny_run, output_file=path, format="onnx")
    return path


def test_the_runtime_alone_gives_the_logits_and_tells_how_to_feed_them(path, tiny_run):
    onnx.checker.check_model(path, full_check=True)
    session, model = (
        onnxruntime.InferenceSession(path),
        nets.build("tiny", 3, input_shape=(10, 10, 3)),
    )
    checkpoints.assign_from_checkpoint(tiny_run, model)
    logits, probabilities = session.run(None, {"input": IMAGES})
    assert relative_error(logits, model(IMAGES)[0]) < 1e-4
    np.testing.assert_allclose(probabilities, tf.nn.softmax(logits), atol=1e-6)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["slimtrain"])
    assert metadata["input"]["shape"] == [None, 10, 10, 3]
    assert metadata["preprocessing"]["pixel_range"] == [-1, 0.992]
    assert metadata["class_names"] == ["blue", "green", "red"]


def test_it_replaces_only_its_own_kind(path, tiny_run, tmp_path):
    flags = {"checkpoint_path": tiny_run, "format": "onnx"}
    assert tasks.export(output_file=path, **flags).gap < 1e-5
    (notes := tmp_path / "notes.onnx").write_text("notes")
    with pytest.raises(UserError, match="is no onnx export"):
        tasks.export(output_file=notes, **flags)


def test_a_quantised_model_is_refused(tiny_run, photos, tmp_path):
    flags = {"checkpoint_path": tiny_run, "dataset_dir": photos, "quantize": True}
    with pytest.raises(UserError, match="--format=tflite"):
        tasks.export(output_file=tmp_path / "m.onnx", format="onnx", **flags)


def test_atrous_convolutions_take_any_size(tmp_path):
    s, images = layers.Scope("Net"), keras.Input((None, None, 3))
    x = layers.separable_conv(s / "odd", layers.conv(s / "strided", images, 4, 3, 2), 4, 3, rate=2)
    model = keras.Model(images, layers.conv(s / "even", x, 2, 2, rate=3, activation=None))
    spec = tf.TensorSpec([None, None, None, 3], name="input")
    signature = export.Signature(spec, lambda model, x: {"y": model(x)}, IMAGES)
    export.write(export.Exportable(model, signature), tmp_path / "m.onnx", "onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": IMAGES[:, 3:]})
    assert relative_error(found, model(IMAGES[:, 3:])) < 1e-4


def test_gelu_is_converted(tmp_path):
    spec = tf.TensorSpec([None, 10, 10, 3], name="input")
    signature = export.Signature(spec, lambda model, x: {"y": tf.nn.gelu(4 * x)}, IMAGES)
    export.write(export.Exportable(keras.Sequential(), signature), tmp_path / "m.onnx", "onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": IMAGES})
    assert relative_error(found, tf.nn.gelu(4 * IMAGES)) < 1e-6


def test_an_op_that_it_lacks_is_named(tmp_path, capfd):
    spec = tf.TensorSpec([None, 10, 10, 3], name="input")
    signature = export.Signature(spec, lambda model, x: {"y": tf.math.digamma(x + 2)}, IMAGES)
    with pytest.raises(UserError, match="nothing for Digamma"):
        export.write(export.Exportable(keras.Sequential(), signature), tmp_path / "m.onnx", "onnx")
    assert not list(tmp_path.iterdir())
    assert "Traceback" not in capfd.readouterr().err


def test_without_the_extra_the_command_is_named(path, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match=r"\[onnx\]"):
        open_export(path)
    with pytest.raises(UserError, match=r"\[onnx\]"):
        tasks.export(checkpoint_path=tiny_run, output_file=tmp_path / "m.onnx", format="onnx")


def test_the_runtime_is_told_to_send_no_telemetry_before_it_loads(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setattr(
        onnx_file.importlib, "import_module", lambda name: os.environ["ORT_DISABLE_TELEMETRY"]
    )
    assert onnx_file.library("onnxruntime") == "1"


@pytest.mark.parametrize(
    ("failing", "setting", "attempts"),
    [("optimiser", None, 2), ("optimiser", "false", 1), ("conversion", None, 1)],
)
def test_only_a_failed_optimiser_pass_is_tried_again(
    failing, setting, attempts, tmp_path, monkeypatch
):
    def fail(*_, **__):
        calls.append(os.environ.get("TF2ONNX_CATCH_ERRORS"))
        raise ZeroDivisionError

    calls, tf2onnx = [], onnx_file.library("tf2onnx")
    if failing == "optimiser":
        monkeypatch.setattr(tf2onnx.optimizer, "_get_optimizers", lambda: {"broken": fail})
    else:
        monkeypatch.setattr(tf2onnx.convert, "process_tf_graph", fail)
    monkeypatch.delenv("TF2ONNX_CATCH_ERRORS", raising=False)
    if setting:
        monkeypatch.setenv("TF2ONNX_CATCH_ERRORS", setting)
    spec = tf.TensorSpec([None, 10, 10, 3], name="input")
    signature = export.Signature(spec, lambda model, x: {"y": 2 * x}, IMAGES)
    with contextlib.nullcontext() if attempts == 2 else pytest.raises(ZeroDivisionError):
        export.write(export.Exportable(keras.Sequential(), signature), tmp_path / "m.onnx", "onnx")
    assert len(calls) == attempts
    assert os.environ.get("TF2ONNX_CATCH_ERRORS") == setting
