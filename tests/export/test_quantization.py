"""Training, scoring and exporting in 8 bits."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

from slimtrain import (
    datasets,
    eval_image_classifier,
    export,
    export_inference_graph,
    layers,
    nets,
    quantization,
    tasks,
    train_image_classifier,
    variables,
)
from slimtrain.errors import UserError
from slimtrain.layers.fake_quant import RoundedActivations, RoundedKernel, quantization_ranges
from slimtrain.layers.kernels import Dense
from slimtrain.layers.tokens import Attention
from tests.export.support import (
    exported,
    logits_of,
    run_tflite,
    tensor_types,
    write_checkpoint,
)
from tests.nets.recipes import load_case, recipe_images, recipe_net
from tests.support import assert_same_tensors, logged, refusal, saved, words

IMAGES = np.random.default_rng(0).uniform(-1, 1, (4, 8, 8, 3)).astype(np.float32)


def train(folder, flags, **more):
    train_image_classifier.main(words(flags | {"train_dir": folder} | more))
    return folder


def accuracy(folder, **flags):
    eval_image_classifier.main(words({"eval_dir": folder} | flags))
    return json.loads((folder / "metrics.json").read_text())["Accuracy"]


def int8_accuracy(path, classifier, dataset_dir):
    source = datasets.open_split(dataset_dir, "validation")
    transform = classifier.transform(is_training=False)
    (batch,) = datasets.evaluation_input(source, transform, batch_size=source.num_examples)
    return np.mean(run_tflite(path, batch["image"].numpy()).argmax(axis=1) == batch["label"])


def test_a_kernel_is_rounded_channel_by_channel_and_its_gradient_passes():
    layer = RoundedKernel("rounded", Dense("dense", 2))
    layer(x := tf.eye(2))
    layer.layer.kernel.assign([[127.0, -1.27], [2.4, 0.036]])
    with tf.GradientTape() as tape:
        y = layer(x, training=True)
    np.testing.assert_allclose(y, [[127, -1.27], [2, 0.04]], rtol=1e-6)
    np.testing.assert_array_equal(tape.gradient(y, layer.layer.kernel), np.ones((2, 2)))


def test_activations_are_rounded_from_the_delay_on_and_their_range_follows():
    layer, x = RoundedActivations("rounded", delay=5), tf.constant([1.4, 255.0])
    for step, expected in ((4, x), (5, [1, 255])):
        layer.start_step(0, step)
        np.testing.assert_allclose(layer(x, training=True), expected, rtol=1e-6)
    layer(tf.constant([-10.0, 155.0]), training=True)
    np.testing.assert_allclose([layer.min.numpy(), layer.max.numpy()], [-1, 245], rtol=1e-5)


def test_a_run_is_the_float_one_until_its_delay(training_flags, tmp_path):
    flags = training_flags | {"max_number_of_steps": 4, "log_every_n_steps": 1}
    runs = [train(tmp_path / str(delay), flags, quantize_delay=delay) for delay in (-1, 2)]
    plain, rounded = (np.array([row["total_loss"] for row in logged(run)]) for run in runs)
    np.testing.assert_allclose(rounded[:2], plain[:2], rtol=1e-6)
    assert (np.abs(rounded[2:] - plain[2:]) > 1e-5).all()


def test_a_resumed_run_ends_as_an_unbroken_one(quantized_run, training_flags, tmp_path):
    train(tmp_path, training_flags, quantize_delay=10, max_number_of_steps=15)
    train(tmp_path, training_flags, quantize_delay=10)
    assert_same_tensors(saved(tmp_path), saved(quantized_run))


@pytest.mark.parametrize("way", ["resumed", "warm_started"])
def test_a_float_run_goes_on_in_8_bits(way, float_run, training_flags, photos, tmp_path, capfd):
    run, more = tmp_path / "run", {"checkpoint_path": float_run, "max_number_of_steps": 5}
    if way == "resumed":
        shutil.copytree(float_run, run)
        more = {"max_number_of_steps": 35}
    train(run, training_flags, quantize_delay=0, **more)
    flags = {"checkpoint_path": run, "dataset_dir": photos, "moving_average_decay": 0.9}
    assert accuracy(tmp_path, quantize=True, **flags) == 1
    assert "ranges that training found" in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        {"num_clones": 2, "clone_on_cpu": True},
        {"precision": "mixed_bfloat16"},
        {"jit_compile": True},
        {"gradient_accumulation_steps": 2, "steps_per_execution": 5, "eval_every_n_steps": 10},
    ],
    ids=lambda flags: next(iter(flags)),
)
def test_it_trains_however_the_step_is_run(more, training_flags, photos, tmp_path):
    run = train(tmp_path, training_flags, quantize_delay=10, **more)
    flags = {"num_clones": more.get("num_clones", 1), "clone_on_cpu": True}
    assert accuracy(run, checkpoint_path=run, dataset_dir=photos, quantize=True, **flags) == 1


def test_the_int8_model_has_the_trained_ranges(quantized_run, photos, tmp_path, capfd):
    path = exported(tmp_path, "tflite", checkpoint_path=quantized_run, quantize=True)
    assert tensor_types(path) == {np.int8, np.int32}
    assert int8_accuracy(path, tasks.load(checkpoint_path=quantized_run), photos) == 1
    (line,) = (line for line in capfd.readouterr().out.splitlines() if "logits" in line)
    low, high = (saved(quantized_run)[f"quantization/Tiny.Logits/{end}"] for end in ("min", "max"))
    assert float(line.split("scale ")[1].split(",")[0]) == pytest.approx((high - low) / 255)


def test_the_other_formats_round_as_int8_does(quantized_run, tmp_path):
    flags = {"checkpoint_path": quantized_run, "quantize": True}
    expected = logits_of(exported(tmp_path, "tflite", **flags), IMAGES)
    ranges = saved(quantized_run)
    level = (ranges["quantization/Tiny.Logits/max"] - ranges["quantization/Tiny.Logits/min"]) / 255
    for format in ("graphdef", "saved_model", "keras"):
        levels = logits_of(exported(tmp_path, format, **flags), IMAGES) / level
        np.testing.assert_allclose(levels, np.round(levels), atol=1e-3)
        np.testing.assert_allclose(levels, expected / level, atol=2.01)


def test_a_float_checkpoint_is_calibrated_on_data_or_refused(float_run, photos, tmp_path, capfd):
    flags = {"checkpoint_path": float_run, "quantize": True, "format": "tflite"}
    path = tmp_path / "m.tflite"
    assert "--dataset_dir" in refusal(export_inference_graph, flags | {"output_file": path}, capfd)
    exported(tmp_path, dataset_dir=photos, **flags)
    said = capfd.readouterr().err
    assert "Calibrating the ranges on 24 images" in said
    assert "ruin" not in said
    assert int8_accuracy(path, tasks.load(checkpoint_path=float_run), photos) == 1


def test_calibration_passes_over_unreadable_images(float_run, photos, tmp_path):
    damaged = shutil.copytree(photos, tmp_path / "damaged")
    # These are all that an even sample of eight would take.
    for photo in sorted(damaged.glob("train/*/*"))[::3]:
        photo.write_bytes(photo.read_bytes()[:50])
    flags = {"checkpoint_path": float_run, "quantize": True, "dataset_dir": damaged}
    path = exported(tmp_path, "tflite", **flags)
    assert int8_accuracy(path, tasks.load(checkpoint_path=float_run), photos) == 1


def test_slims_quantised_checkpoint_is_recalibrated(float_run, photos, tmp_path, capfd):
    theirs = {f"Tiny/Tiny/conv1/act_quant/{end}": 0.0 for end in ("min", "max")}
    path = write_checkpoint(tmp_path / "run", {}, **saved(float_run), **theirs)
    flags = {"model_name": "tiny", "preprocessing_name": "lenet", "dataset_dir": photos}
    assert accuracy(tmp_path, checkpoint_path=path, quantize=True, **flags) == 1
    assert "ranges of slim's quantisation" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lenet", {}),
        *(
            pytest.param(name, options, marks=pytest.mark.slow)
            for name, options in (
                ("inception_v2", {}),
                ("mobilenet_v2_035", {"output_stride": 16}),
                ("mobilenet_v3_small", {}),
                ("nasnet_cifar", {"use_aux_head": False}),
                ("resnet_v1_50", {"output_stride": 16, "depth_multiplier": 0.25}),
                ("resnet_v2_50", {}),
            )
        ),
    ],
)
def test_each_kind_of_net_becomes_int8_throughout(name, options, tmp_path):
    case = load_case(name)
    model, x = recipe_net(case, **options), recipe_images(case)
    rounded = quantization.quantize(model)
    assert variables.by_name(rounded).keys() == variables.by_name(model).keys()
    quantization.calibrate(rounded, [x])
    spec = tf.TensorSpec([None, *x.shape[1:]], name="input")
    signature = export.Signature(spec, lambda model, x: {"logits": model(x)[0]}, x)
    export.write(export.Exportable(rounded, signature), path := tmp_path / "m.tflite", "tflite")
    assert tensor_types(path) == {np.int8, np.int32}
    assert np.corrcoef(run_tflite(path, x).ravel(), np.ravel(model(x)[0]))[0, 1] > 0.98


@pytest.mark.parametrize(("weight", "expected"), [(0.0, 1), (1.0, 1000)])
def test_calibration_clips_outliers_unless_the_output_needs_them(weight, expected):
    x = keras.Input((2,), name="values")
    model = keras.Model(x, Dense("dense", 1)(x))
    model.layers[-1].kernel.assign([[1.0], [weight]])
    rounded = quantization.quantize(model)
    values = np.random.default_rng(0).uniform(0, [1, 1000], (64, 2)).astype(np.float32)
    quantization.calibrate(rounded, iter(np.split(values, 4)))
    ranges = quantization_ranges(rounded)
    assert ranges["quantization/values/max"].numpy() == pytest.approx(expected, rel=0.1)
    exact = model(values).numpy()
    np.testing.assert_allclose(rounded(values), exact, atol=0.01 * exact.max())


def test_attention_over_many_tokens_keeps_its_small_weights(tmp_path):
    s, x = layers.Scope("Net").using(activation=None), keras.Input((1024, 8), name="tokens")
    views = [layers.dense(s / name, x, 8) for name in ("query", "key", "value")]
    y = layers.dense(s / "output", Attention("attention", 2)(*views), 8)
    model = keras.Model(x, keras.layers.LayerNormalization(epsilon=1e-9)(y))
    tokens = np.random.default_rng(0).uniform(0, 1, (2, 1024, 8)).astype(np.float32)
    quantization.calibrate(rounded := quantization.quantize(model), [tokens])
    spec = tf.TensorSpec([None, 1024, 8], name="input")
    signature = export.Signature(spec, lambda model, x: {"logits": model(x)}, tokens)
    exportable = export.Exportable(rounded, signature, integer_ports=False)
    export.write(exportable, path := tmp_path / "m.tflite", "tflite")
    np.testing.assert_allclose(run_tflite(path, tokens), model(tokens), atol=0.1)


def test_ranges_keep_their_names_from_one_build_to_the_next():
    def ranges(size, with_head):
        s, x = layers.Scope("Net"), keras.Input((size, size, 3), name="images")
        y = layers.activate(s, layers.conv(s / "a", x, 3, 1, activation=None) + x)
        head = [layers.spatial_mean(layers.conv(s / "head", y, 2, 1))] if with_head else []
        model = keras.Model(x, [*head, layers.spatial_mean(y + x)])
        return quantization_ranges(quantization.quantize(model)).keys()

    assert ranges(6, with_head=False) < ranges(4, with_head=True)


def test_a_net_with_no_int8_form_is_refused(photos, tmp_path, capfd):
    source = write_checkpoint(tmp_path / "run", nets.build("cifarnet", 3))
    flags = {"checkpoint_path": source, "model_name": "cifarnet", "dataset_dir": photos}
    flags |= {"format": "tflite", "quantize": True, "output_file": tmp_path / "m.tflite"}
    assert "LOCAL_RESPONSE_NORMALIZATION" in refusal(export_inference_graph, flags, capfd)


def test_a_model_is_quantised_once_and_before_it_is_calibrated():
    model = nets.build("tiny", 3)
    with pytest.raises(UserError, match="not quantised"):
        quantization.calibrate(model, [IMAGES])
    with pytest.raises(UserError, match="quantised already"):
        quantization.quantize(quantization.quantize(model))


@pytest.mark.slow
def test_int8_is_within_3_points_of_float_on_flowers(real, tmp_path):
    recipe = json.loads((real / "flowers" / "expected.json").read_text())["logits_only"]
    flags = dict(word[2:].split("=") for word in recipe["train_flags"])
    flowers = {"dataset_dir": real / "flowers"}
    flags |= flowers | {"checkpoint_path": real / flags["checkpoint_path"], "seed": 1}
    in_float = accuracy(tmp_path, checkpoint_path=train(tmp_path / "float", flags), **flowers)
    run = train(tmp_path / "int8", flags, quantize_delay=100)
    path = exported(tmp_path, "tflite", checkpoint_path=run, quantize=True)
    classifier = tasks.load(checkpoint_path=run)
    in_int8 = int8_accuracy(path, classifier, real / "flowers")
    print(f"float {in_float}, int8 {in_int8}")
    assert in_float > 0.7
    assert in_int8 >= in_float - 0.03
