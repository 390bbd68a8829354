"""The manual's table: each kind of backbone, by each task of the classifier, by each format."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from slimtrain import nets, quantization, tasks, variables
from slimtrain.errors import UserError
from slimtrain.export.formats import FORMATS
from slimtrain.layers.fake_quant import RoundedKernel, observing
from slimtrain.nets import registry
from tests.export.support import tensor_types
from tests.export.test_sweep import NET
from tests.legacy.support import write
from tests.nets.hub_models import HUB, write_seeded
from tests.support import relative_error, saved

KINDS = ("zoo", "hub", "transformer", "keras", "old_code")
TARGETS = {"classes": "colour", "tags": "tags", "values": "price"}
PRICES = 500.5 + np.arange(9)
CELLS = list(itertools.product(KINDS, TARGETS, FORMATS, ("float", "int8")))
QUICK = {
    ("hub", "tags", "tflite", "int8"),
    ("transformer", "classes", "tflite", "int8"),
    ("keras", "values", "tflite", "int8"),
    ("keras", "values", "keras", "int8"),
    ("keras", "values", "onnx", "int8"),
    ("keras", "values", "onnx", "float"),
    ("old_code", "classes", "tflite", "int8"),
}


def body(images):
    """Has a nested model, a sequence, a name that occurs twice, and each kind of kernel."""
    x = keras.Input(images.shape[1:])
    y = keras.layers.Conv2D(4, 3, padding="same", name="conv")(x)
    y = keras.layers.ReLU(6)(keras.layers.BatchNormalization(momentum=0.5)(y))
    inner = keras.Model(x, y + keras.layers.Conv2D(4, 1, activation="silu")(x), name="inner")
    sequence = [keras.layers.SeparableConv2D(8, 3, activation="relu", name="conv")]
    sequence += [keras.layers.DepthwiseConv2D(3), keras.layers.Activation("hard_sigmoid")]
    sequence += [keras.layers.MaxPooling2D(), keras.layers.Dense(8)]
    scaled = keras.layers.Normalization(mean=[0.5, 0.4, 0.3], variance=[0.1, 0.2, 0.3])(images)
    return keras.Model(images, keras.Sequential(sequence, name="sequence")(inner(scaled)))


def backbone(body):
    return nets.KerasBackbone(
        name="mine", scope="Net", image_size=16, preprocessing="unit", body=body
    )


@pytest.fixture(scope="module")
def train(photos, tmp_path_factory):
    """Trains each run once, and returns it with the flags that name its code."""
    folder = tmp_path_factory.mktemp("backbones")
    files = enumerate(sorted(photos.glob("train/*/[012].png")))
    rows = [f"{x},{x.parent.name},{x.parent.name};{n % 2 * 'odd'},{PRICES[n]}" for n, x in files]
    (folder / "train.csv").write_text("\n".join(["file,colour,tags,price", *rows]))
    write(folder / "small.py", NET)
    choices = {
        "zoo": {"model_name": "lenet"},
        "hub": {"model_name": write_seeded("resnet", folder), "pretrained": True},
        "transformer": {"model_name": HUB / "vit", "pretrained": True},
        "keras": {"model_name": "mine"},
        "old_code": {"net_fn": f"{folder}/small.py:small"},
    }

    def train(kind, targets, **more):
        run = folder / "_".join([kind, targets, *more])
        data = {"dataset_dir": folder / "train.csv", "label_column": TARGETS[targets]}
        flags = {"batch_size": 4, "max_number_of_steps": 2, "train_image_size": 16, "seed": 1}
        flags |= {"targets": targets, "optimizer": "sgd", "recalibrate_batch_norm": False}
        flags |= {"learning_rate": 1e-4}
        if not run.exists():
            tasks.train("classification", train_dir=run, **data, **flags, **choices[kind], **more)
        return run, choices[kind] if kind == "old_code" else {}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_SPECS", dict(registry._SPECS))
        nets.register_backbone(backbone(body))
        yield train


def answer(path, photos, **code):
    (found,) = tasks.predict(checkpoint_path=path, images=photos / "train/red/0.png", **code)
    if "logits" in found.outputs:
        return found.outputs["logits"]
    # An error in a value counts against the spread of the prices, and not against their size.
    return np.append(found.outputs["values"] - PRICES.mean(), PRICES.std())


def marked(*cell):
    return pytest.param(*cell, marks=() if cell in QUICK else pytest.mark.slow)


@pytest.mark.parametrize(("kind", "targets", "format", "precision"), [marked(*x) for x in CELLS])
def test_a_cell_answers_as_its_run_does_or_says_why_not(
    kind, targets, format, precision, train, photos, tmp_path, capfd
):
    (run, code), path = train(kind, targets), tmp_path / f"model.{format}"
    flags = {"checkpoint_path": run, "format": format, "output_file": path, **code}
    if precision == "int8":
        flags |= {"quantize": True, "dataset_dir": photos}
        if kind == "old_code" or format == "onnx":
            with pytest.raises(UserError, match=r"Keep it in float|use --format=tflite"):
                tasks.export(**flags)
            assert "Calibrating" not in capfd.readouterr().err
            return
    tasks.export(**flags)
    error = relative_error(answer(path, photos), answer(run, photos, **code))
    assert error < (0.1 if precision == "int8" else 1e-3)
    if (format, precision) == ("tflite", "int8"):
        is_whole = kind != "transformer" and targets == "classes"
        assert np.int8 in tensor_types(path)
        assert (np.float32 not in tensor_types(path)) == is_whole


@pytest.mark.parametrize(
    "kind", [pytest.param("hub", marks=pytest.mark.slow), "transformer", "keras"]
)
def test_it_trains_with_fake_quantisation(kind, train, photos, tmp_path, capfd):
    (run, _), (plain, _) = train(kind, "classes", quantize_delay=0), train(kind, "classes")
    ours, theirs = saved(run), saved(plain)
    assert {name for name in ours if not name.startswith("quantization/")} == theirs.keys()
    assert all(relative_error(ours[name], x) < 0.1 for name, x in theirs.items() if np.ndim(x) > 1)
    path = tmp_path / "model.keras"
    tasks.export(checkpoint_path=run, quantize=True, format="keras", output_file=path)
    assert "ranges that training found" in capfd.readouterr().err


def test_a_quantised_keras_net_keeps_its_weights_and_trains_them_all():
    images = np.random.default_rng(0).random((4, 16, 16, 3), np.float32)
    model = nets.build(backbone(body), 3, weight_decay=0.1)
    rounded = quantization.quantize(model)
    assert variables.by_name(rounded).keys() == variables.by_name(model).keys()
    assert sum(isinstance(layer, RoundedKernel) for layer in rounded.layers) == 7
    np.testing.assert_allclose(sum(rounded.losses), sum(model.losses), rtol=1e-6)
    with observing(rounded):
        assert 0 < relative_error(rounded(images)[0], model(images)[0]) < 0.05
    with tf.GradientTape() as tape:
        logits, _ = rounded(images, training=True)
    assert all(x is not None for x in tape.gradient(logits, rounded.trainable_weights))


def test_a_model_that_hides_its_layers_is_refused():
    class Hidden(keras.Model):
        def call(self, x):
            return 2 * x

    with pytest.raises(UserError, match=r"keras.Model\(inputs, outputs\)"):
        quantization.quantize(nets.build(backbone(lambda x: keras.Model(x, Hidden()(x))), 3))


@pytest.mark.slow
def test_a_net_that_rounding_ruins_gets_a_warning(real, tmp_path, capfd):
    flags = {"model_name": "hf://timm/mobilenetv3_small_100.lamb_in1k", "pretrained": True}
    flags |= {"dataset_dir": real / "flowers", "format": "keras", "image_size": 96}
    tasks.export(**flags, quantize=True, output_file=tmp_path / "model.keras")
    assert "can ruin its accuracy" in capfd.readouterr().err
