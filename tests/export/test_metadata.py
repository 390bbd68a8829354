"""An export says how to feed it, and the programs run it."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers.number_types import Float32Flags
from flatbuffers.table import Table
from PIL import Image

import slimtrain
from slimtrain import datasets, export, nets, tasks
from slimtrain.errors import UserError
from slimtrain.export.exported import open_export
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.nets import registry
from slimtrain.tasks import export_preprocessing
from slimtrain.tasks.classification.classifier import Classifier
from slimtrain.tasks.weights import Weights
from tests.export import client
from tests.support import REFERENCE, relative_error

NAMES = {"graphdef": "m.pb", "saved_model": "m", "keras": "m.keras", "tflite": "m.tflite"}
NAMES["onnx"] = "m.onnx"


@pytest.fixture(scope="module", params=NAMES)
def exported(request, tiny_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "o[1]" / NAMES[request.param]
    flags = {"format": request.param, "moving_average_decay": 0.9, "batch_size": 4}
    tasks.export(checkpoint_path=tiny_run, output_file=path, **flags)
    return path


def test_it_carries_its_input_and_its_classes_and_no_path(exported, photos):
    metadata = open_export(exported).metadata
    assert metadata["input"]["shape"] == [None if exported.suffix == ".keras" else 4, 10, 10, 3]
    assert metadata["class_names"] == ["blue", "green", "red"]
    expected = {"name": "lenet", "mean": [128] * 3, "std": [128] * 3, "pixel_range": [-1, 0.992]}
    assert metadata["preprocessing"].items() >= expected.items()
    assert str(photos.parent) not in json.dumps(metadata)


def test_it_predicts_and_scores_as_its_checkpoint(exported, tiny_run, photos, tmp_path):
    images = photos / "validation" / "red"
    ours = tasks.predict(checkpoint_path=exported, images=images)
    theirs = tasks.predict(checkpoint_path=tiny_run, images=images, moving_average_decay=0.9)
    logits = ([answer.outputs["logits"] for answer in answers] for answers in (ours, theirs))
    np.testing.assert_allclose(*logits, atol=1e-4)
    assert ours[0].classes[0].name == "red"
    result = tasks.evaluate(checkpoint_path=exported, dataset_dir=photos, eval_dir=tmp_path)
    assert (result["Accuracy"], result["global_step"], result["moving_averages"]) == (1, 40, True)
    with pytest.raises(UserError, match="trained on 24 of the 24"):
        tasks.evaluate(checkpoint_path=exported, dataset_dir=photos / "train", eval_dir=tmp_path)


def test_only_a_file_that_is_cut_off_is_called_so(exported, tmp_path):
    whole = exported / "assets.extra/slimtrain.json" if exported.is_dir() else exported
    cut = shutil.copytree(exported.parent, tmp_path / "copy") / whole.relative_to(exported.parent)
    for share in (0.1, 0.6):
        cut.write_bytes(whole.read_bytes()[: int(share * whole.stat().st_size)])
        with pytest.raises(UserError, match="cut off or corrupt"):
            tasks.load(checkpoint_path=tmp_path / "copy" / exported.name)


def test_names_that_are_given_go_into_a_tflite_models_own_file(tiny_run, tmp_path):
    (names := tmp_path / "names.txt").write_text("bleu\nvert\nrouge\n")
    path = tmp_path / "m.tflite"
    tasks.export(checkpoint_path=tiny_run, format="tflite", labels_file=names, output_file=path)
    assert zipfile.ZipFile(path).read("labels.txt") == names.read_bytes()
    with pytest.raises(UserError, match="no end points"):
        tasks.load(checkpoint_path=path, end_point="features")


def test_a_cache_that_cannot_be_written_costs_only_a_warning(
    tiny_run, tmp_path, monkeypatch, capfd
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SLIMTRAIN_CACHE", str(tmp_path / "file" / "cache"))
    tasks.export(checkpoint_path=tiny_run, output_file=tmp_path / "m.pb")
    assert "SLIMTRAIN_CACHE names another folder" in capfd.readouterr().err
    assert Weights.of(tmp_path / "m.pb").images is None


@pytest.mark.parametrize(
    "flags",
    [
        {"preprocessing_name": "inception", "shrink_images_to": 30},
        {"preprocessing_name": "vgg"},
        {"preprocessing_name": "densenet", "image_size": 260, "image_width": 12},
        {"preprocessing_name": "cifarnet", "image_size": 40},
        {"preprocessing_name": "vgg", "mediapipe": True},
        {"preprocessing_name": "cifarnet", "mediapipe": True},
        {"preprocessing_name": "inception", "mediapipe": True, "quantize": True},
        {"preprocessing_name": "inception", "quantize": True},
    ],
    ids=str,
)
def test_a_client_that_follows_the_metadata_gets_our_answers(flags, tiny_run, photos, tmp_path):
    path, images = tmp_path / "m.tflite", write_pictures(tmp_path, (37, 52), (61, 33))
    data = {"dataset_dir": photos} if "quantize" in flags else {}
    tasks.export(checkpoint_path=tiny_run, format="tflite", output_file=path, **flags, **data)
    about, _ = client.open_tflite(path)
    main = about["outputs"][0]
    of_the_net = {k: x for k, x in flags.items() if k not in ("mediapipe", "quantize")}
    answers = tasks.predict(images=images, checkpoint_path=path)
    # Only the export itself gives its int8 arithmetic.
    others = [] if data else tasks.predict(images=images, checkpoint_path=tiny_run, **of_the_net)
    for answer in (*answers, *others):
        found = client.answer(path, Image.open(answer.file))
        assert relative_error(found, answer.outputs[main["name"]]) < 1e-3
    if "mediapipe" in flags:
        assert_mediapipe_takes(path)
    elif data:
        assert (about["input"]["dtype"], main["dtype"]) == ("int8", "int8")


def assert_mediapipe_takes(path):
    """The demands of MediaPipe's ImageClassifier, on the tensors and on TFLite's own metadata."""
    interpreter, data = Interpreter(str(path)), path.read_bytes()
    (source,), outputs = interpreter.get_input_details(), interpreter.get_output_details()
    assert source["shape"][[0, 3]].tolist() == [1, 3]
    assert {port["dtype"] for port in (source, *outputs)} == {np.float32}
    assert [(x["name"], *x["shape"]) for x in outputs] == [
        ("probabilities", 1, 3),
        ("logits", 1, 3),
    ]
    assert zipfile.ZipFile(path).read("labels.txt") == b"blue\ngreen\nred\n"

    def child(table, slot):
        return Table(table.Bytes, table.Indirect(table.Pos + table.Offset(4 + 2 * slot)))

    def first(table, slot):
        return Table(table.Bytes, table.Indirect(table.Vector(table.Offset(4 + 2 * slot))))

    model = schema.ModelT.InitFromPackedBuf(data)
    (own,) = (model.buffers[x.buffer].data for x in model.metadata if x.name == b"TFLITE_METADATA")
    graph = first(Table(own.tobytes(), int(own[:4].view("<u4")[0])), 3)
    assert graph.VectorLen(graph.Offset(4 + 2 * 3)) == len(outputs)
    scaling = child(first(first(graph, 2), 4), 1)
    mean, std = (scaling.GetVectorAsNumpy(Float32Flags, scaling.Offset(at)) for at in (4, 6))
    assert (set(mean), set(std)) == ({0}, {1})


@pytest.mark.parametrize("keeps_shape", [False, True])
@pytest.mark.parametrize("method", ["bicubic", "bilinear"])
def test_a_hub_models_steps_are_pillows(method, keeps_shape, monkeypatch):
    monkeypatch.setattr(registry, "_HUB_MODELS", {})
    record = nets.spec(str(REFERENCE / "hub/vit")).record
    registry.describe(
        "hf://a/b", record | {"method": method, "keeps_shape": keeps_shape, "kept_share": 0.8}
    )
    options = ClassifierTraining(model_name="hf://a/b", image_size=12, image_width=20)
    task = Classifier(options, datasets.Classes(3), is_training=False)
    signature = export.Signature(tf.TensorSpec([1, 12, 20, 3]), None, None)
    said = export_preprocessing.describe(export.Exportable(None, signature), task)
    (image,) = export.pictures(1, (90, 61))
    (found,), _ = client.prepare({"preprocessing": said, "input": {"dtype": "float32"}}, image)
    expected = task.prepare(tf.constant(image), False, None)
    # Within a level of a pixel.
    np.testing.assert_allclose(found, expected, atol=1 / max(said["std"]))


def write_pictures(folder, *sizes):
    for size in sizes:
        Image.fromarray(export.pictures(1, size)[0]).save(folder / f"{size[0]}.png")
    return [folder / f"{size[0]}.png" for size in sizes]


def test_large_photos_are_shrunk_everywhere_as_in_training(tiny_flags, tmp_path):
    stripes = np.tile(np.array([0, 0, 0, 255], np.uint8)[:, None, None], (40, 160, 3))
    Image.fromarray(stripes).save(photo := tmp_path / "stripes.png")
    run = tasks.train("classification", **tiny_flags, train_dir=tmp_path, shrink_images_to=16)
    (answer,) = tasks.predict(checkpoint_path=run.checkpoint, images=photo)
    tasks.export(checkpoint_path=run.checkpoint, format="saved_model", output_file=tmp_path / "m")
    classify = tf.saved_model.load(tmp_path / "m").signatures["classify_encoded"]
    served = classify(encoded=tf.constant([photo.read_bytes()]))["probabilities"][0]
    np.testing.assert_allclose(served, answer.outputs["probabilities"], atol=0.02)
    (answer,) = tasks.predict(checkpoint_path=run.checkpoint, images=photo, end_point="features")
    encode = slimtrain.create_encoder(None, run.checkpoint)
    np.testing.assert_allclose(
        [*encode([photo]), *encode([stripes])], [answer.vector] * 2, atol=1e-5
    )
