"""Another tool's sound file is called what it is, and a stored model may only compute."""

import base64
import json
import pickle
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from onnx import TensorProto, helper

from slimtrain import tasks
from slimtrain.errors import UserError
from slimtrain.export import saved_model
from slimtrain.export.exported import open_export


def tflite_of_tensorflow_1(path, inputs=1):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        sources = [tf.compat.v1.placeholder(tf.float32, [1, 4]) for _ in range(inputs)]
        converter = tf.compat.v1.lite.TFLiteConverter.from_session
        path.write_bytes(converter(session, sources, [tf.nn.relu(sum(sources))]).convert())


def onnx_model(path, **fields):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "net", [x], [y])
    model = helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)], **fields
    )
    path.write_bytes(model.SerializeToString())


def zipped(path, name):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(name, "")


def keras_model(path):
    model = keras.Sequential([keras.Input([1]), keras.layers.ReLU()])
    model.save(stored := path.with_suffix(".keras"))
    stored.rename(path)


@pytest.mark.parametrize(
    ("name", "write", "kind"),
    [
        ("m.tflite", tflite_of_tensorflow_1, "a TFLite model"),
        ("m.lite", lambda path: tflite_of_tensorflow_1(path, 2), "a TFLite model"),
        ("m.onnx", onnx_model, "an ONNX model"),
        ("m.bin", lambda path: onnx_model(path, producer_name="pytorch"), "an ONNX model"),
        ("m.onnx", lambda path: onnx_model(path, producer_name="slimtrain"), "an ONNX model"),
        ("m", lambda path: tf.saved_model.save(tf.Module(), path), "a SavedModel"),
        ("m.keras", keras_model, "a Keras model"),
        ("m.zip", keras_model, "a Keras model"),
        ("m.keras", lambda path: h5py.File(path, "w").close(), "an HDF5 file"),
        ("m.pth", lambda path: zipped(path, "archive/data.pkl"), "a pickle"),
        ("m.pt", lambda path: path.write_bytes(pickle.dumps({}, 2)), "a pickle"),
        ("m.npz", lambda path: np.savez(path, weights=[1]), "a file of NumPy"),
        ("m.zip", lambda path: zipped(path, "model.ckpt.index"), "a zip archive"),
        ("m.pbtxt", lambda path: path.write_text('node {\n name: "x"\n}'), "a graph in text"),
    ],
)
def test_it_is_named_and_not_called_corrupt(name, write, kind, tmp_path):
    write(tmp_path / name)
    with pytest.raises(UserError, match=f"{name} is {kind}"):
        tasks.load(checkpoint_path=tmp_path / name)


def touching(path):
    def function(image):
        with tf.control_dependencies([tf.io.write_file(str(path), "")]):
            return {"logits": tf.identity(image, "prepared")}

    return tf.function(function, [tf.TensorSpec([None, None, 3], tf.uint8, "image")])


def test_a_saved_model_that_would_write_a_file_is_not_run(tmp_path):
    tf.saved_model.save(tf.Module(), tmp_path / "m", touching(tmp_path / "touched"))
    (metadata := tmp_path / "m" / saved_model.METADATA_FILE).parent.mkdir()
    metadata.write_text('{"run": {}}')
    with pytest.raises(UserError, match="may only compute"):
        open_export(tmp_path / "m").load()


def test_nor_is_such_preprocessing(tiny_run, tmp_path):
    tasks.export(checkpoint_path=tiny_run, format="keras", output_file=tmp_path / "m.keras")
    graph = touching(tmp_path / "touched").get_concrete_function().graph.as_graph_def()
    about = open_export(tmp_path / "m.keras").metadata
    about["preprocessing_graph"] = base64.b64encode(graph.SerializeToString()).decode()
    with zipfile.ZipFile(tmp_path / "other.keras", "w") as archive:
        archive.writestr("slimtrain.json", json.dumps(about))
    with pytest.raises(UserError, match="may only compute"):
        tasks.load(checkpoint_path=tmp_path / "other.keras")
