"""What the segmentation models do beyond the original's figures: sizes, options and refusals."""

import dataclasses
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml

from slimtrain import layers, learning, nets, optimizers, variables
from slimtrain.errors import UserError
from slimtrain.layers.dropout_layers import DropPath
from slimtrain.layers.kernels import Conv
from slimtrain.nets import segmentation
from slimtrain.nets.segmentation import ModelOptions
from slimtrain.nets.segmentation.image_level import WindowMean
from tests.reference import recipe
from tests.support import reference, relative_error

TABLE = reference("deeplab/tables/preprocessing.json")
TINY = {"filter_depth_multiplier": 0.1}
CELL = [
    {"op": "conv", "input": -1, "kernel": 1},
    {"op": "pyramid_pooling", "input": 0, "grid_size": [2, 3]},
    {"op": "conv", "input": 1, "kernel": 3, "rate": [1, 2]},
]


def pixels(height, width):
    return (recipe.images((2, height, width, 3), 0) + 1) * 127.5


@pytest.mark.parametrize("row", TABLE["resize_of_a_ramp"], ids=lambda r: f"{r['from']}-{r['to']}")
def test_resizing_aligns_the_corners(row):
    ramp, size = np.arange(row["from"], dtype=np.int32).reshape(-1, 1, 1), (row["to"], 1)
    np.testing.assert_allclose(np.ravel(layers.resize_bilinear(ramp, size)), row["bilinear"], 1e-4)
    assert list(np.ravel(layers.resize_nearest(ramp[None], tf.constant(size)))) == row["nearest"]


@pytest.mark.parametrize("kind", [int, tf.constant])
def test_scale_dimension_matches(kind):
    for row in TABLE["scale_dimension"]:
        assert int(layers.scale_dimension(kind(row["size"]), row["scale"])) == row["result"]


@pytest.mark.parametrize(
    ("crop_size", "grid", "window"),
    [((33, 65), (1, 1), (3, 5)), ((769, 17), (1, 1), (7, 2)), ((), (2, 4), (4, 3))],
)
def test_pooling_windows_are_cut_to_the_map_of_known_or_unknown_size(crop_size, grid, window):
    x, layer = recipe.images((2, 7, 9, 4), 0), WindowMean(crop_size, 16, grid, (2, 3))
    windows = np.lib.stride_tricks.sliding_window_view(x, window, (1, 2))
    expected = windows.mean((-2, -1))[:, ::2, ::3]
    assert layer.compute_output_shape(x.shape) == expected.shape
    traced = tf.function(layer, input_signature=[tf.TensorSpec([None, None, None, 4])])
    for pool in (layer, traced):
        assert relative_error(pool(x), expected) < 1e-5


@pytest.mark.parametrize(
    ("name", "options", "scales"),
    [
        ("jitnet", TINY | {"scale": 0.5}, (1.0, 1.5)),
        ("mobilenet_v2", {"image_pooling_crop_size": (17, 33), "atrous_rates": 2}, (0.75,)),
        *(
            pytest.param(*row, marks=pytest.mark.slow)
            for row in [
                (
                    "resnet_v1_18",
                    {"decoder_output_stride": [8, 4], "image_pyramid": [0.5, 1]},
                    (1,),
                ),
                ("mobilenet_v2", {"dense_prediction_cell_json": CELL}, (1.25,)),
                ("nas_hnasnet", {"output_stride": 8, "nas_remove_os32_stride": True}, (1,)),
            ]
        ),
    ],
)
def test_one_trace_predicts_images_of_any_size(name, options, scales):
    model = nets.build_segmentation(name, 3, crop_size=(None, None), **options)
    for name, variable in variables.by_name(model).items():
        variable.assign(recipe.weight(name, variable.shape, 0))

    def probabilities(images):
        return segmentation.predict(model, images, scales=scales, flip=len(scales) > 1)[1]

    traced = tf.function(probabilities, input_signature=[tf.TensorSpec([None, None, None, 3])])
    for size in ((33, 50), (12, 7)):
        assert traced(pixels(*size)).shape == (2, *size, 3)
        assert relative_error(traced(pixels(*size)), probabilities(pixels(*size))) < 1e-3


def test_a_flip_alone_averages_the_image_and_its_mirror():
    model, images = nets.build_segmentation("jitnet", 3, crop_size=16, **TINY), pixels(16, 16) / 255
    plain, mirrored = (segmentation.predict(model, x)[1] for x in (images, images[:, :, ::-1]))
    labels, probabilities = segmentation.predict(model, images, flip=True)
    assert relative_error(probabilities, (plain + mirrored[:, :, ::-1]) / 2) < 1e-5
    assert relative_error(probabilities, plain) > 1e-3
    np.testing.assert_array_equal(labels, np.argmax(probabilities, -1))


@pytest.mark.slow
def test_a_pyramid_scales_the_pooling_window_with_the_image():
    def build(crop_size, window, **options):
        options |= {"crop_size": crop_size, "image_pooling_crop_size": (window, window)}
        model = nets.build_segmentation("resnet_v1_18", 3, **options)
        for name, variable in variables.by_name(model).items():
            variable.assign(recipe.weight(name, variable.shape, 0))
        return model

    images = pixels(49, 49)
    _, end_points = build(49, 17, image_pyramid=[1, 2])(images)
    expected, _ = build(97, 33)(layers.resize_bilinear(images, (97, 97)))
    assert relative_error(end_points["logits_2.00"], expected) < 1e-5


def test_a_pyramid_shares_its_variables_and_survives_saving(tmp_path):
    options = TINY | {"image_pyramid": [0.5, 1], "fine_tune_batch_norm": False, "scale": 0.75}
    model, images = nets.build_segmentation("jitnet", 3, crop_size=17, **options), pixels(17, 17)
    logits, end_points = model(images, training=True)
    by_scale = segmentation.logits_by_scale(logits, end_points)
    assert list(by_scale) == ["logits_0.50", "logits_1.00", "merged_logits"]
    assert relative_error(logits, np.maximum(by_scale["logits_0.50"], by_scale["logits_1.00"])) == 0
    model.save(tmp_path / "net.keras")
    loaded = keras.saving.load_model(tmp_path / "net.keras")
    np.testing.assert_array_equal(loaded(images, training=True)[0], logits)
    with pytest.raises(UserError, match="has an image_pyramid"):
        segmentation.predict(loaded, images, scales=[0.5])


@pytest.mark.parametrize("fine_tune", [False, True])
def test_frozen_batch_norm_trains_gamma_and_leaves_the_statistics(fine_tune):
    s = layers.Scope(normalizer=ModelOptions(fine_tune_batch_norm=fine_tune).batch_norm())
    images = keras.Input((4, 4, 3))
    model = keras.Model(images, layers.normalize(s / "norm", images))
    step = learning.create_train_step(
        model,
        lambda x: tf.reduce_mean(model(x, training=True)),
        [learning.Update(optimizers.GradientDescent(0.1))],
    )
    step(pixels(4, 4))
    named = variables.by_name(model)
    assert np.all(named["norm/gamma"].numpy() != 1)
    assert named["norm/moving_mean"].numpy().any() == fine_tune == bool(step.batch_norms)


def test_batch_norm_decay_lowers_the_decay_of_each_part():
    options = ModelOptions(batch_norm_decay=0.99)
    assert (options.batch_norm().decay, options.batch_norm(0.95).decay) == (0.99, 0.95)


def test_dropout_stays_on_with_frozen_batch_norm():
    model = nets.build_segmentation("resnet_v1_18", 3, crop_size=9, fine_tune_batch_norm=False)
    dropped, kept = (
        model(pixels(9, 9), training=mode)[1]["aspp"].numpy() for mode in (True, False)
    )
    assert 0.03 < np.mean(dropped[kept > 0] == 0) < 0.2
    np.testing.assert_allclose(dropped[dropped > 0], kept[dropped > 0] / 0.9, rtol=1e-5)


@pytest.mark.slow
def test_nas_takes_a_classification_head_and_drop_path():
    options = {"nas_use_classification_head": True, "drop_path_keep_prob": 0.7}
    model = nets.build_segmentation("nas_hnasnet", 3, crop_size=(50, 64), **options)
    assert model.output[1]["backbone"].shape == (None, 4, 4, 2048)
    assert model(pixels(50, 64), training=True)[0].shape == (2, 4, 4, 3)
    rates = {
        conv.scope: (conv.strides, conv.rate, conv.depth)
        for conv in layers.find_layers(model, Conv)
    }
    assert rates["hnasnet/downsample_os16_conv"] == ((2, 2), 1, 512)
    assert rates["hnasnet/downsample_os32_conv"] == ((1, 1), 2, 1024)
    ratios = sorted(path.depth_ratio for path in layers.find_layers(model, DropPath))
    assert ratios == [cell / 12 for cell in range(1, 13) for _ in range(10)]


def test_the_cityscapes_cell_is_found_by_its_name_unless_the_file_exists(tmp_path):
    path = tmp_path / "dense_prediction_cell_branch5_top1_cityscapes.json"
    cityscapes = reference("deeplab/dense_prediction_cell_cityscapes.json")
    for cell in (cityscapes, CELL):
        expected = ModelOptions(dense_prediction_cell_json=cell)
        assert ModelOptions(dense_prediction_cell_json=str(path)) == expected
        path.write_text(json.dumps(CELL))


def test_options_survive_yaml():
    options = ModelOptions(
        dense_prediction_cell_json=CELL, decoder_output_stride=4, multi_grid=None
    )
    assert ModelOptions(**yaml.safe_load(yaml.safe_dump(dataclasses.asdict(options)))) == options
    assert options.changed() == ["dense_prediction_cell_json", "decoder_output_stride"]


def test_an_idle_option_is_told_of(capfd):
    nets.build_segmentation("jitnet", 3, crop_size=9, merge_method="avg", **TINY)
    output = capfd.readouterr()
    assert "merge_method has no effect without an image_pyramid" in output.out + output.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model_variant": "xception65"}, "The nearest: xception_65"),
        ({"atrous_rate": 6}, "The nearest: atrous_rates"),
        ({"num_classes": 0}, "num_classes is 0"),
        ({"crop_size": (65, 0)}, "crop_size is"),
        ({"crop_size": (65, 65, 3)}, "a height and a width"),
        ({"atrous_rates": [6, 0]}, "whole numbers above 0"),
        ({"output_stride": 12}, "output_stride is 12"),
        ({"fine_tune_batch_norm": "false"}, "True or False"),
        ({"image_pyramid": [1, 1.0]}, "each scale once"),
        ({"image_pyramid": [-1]}, "numbers above 0"),
        ({"image_pooling_crop_size": [769]}, "Give 2 numbers"),
        ({"merge_method": "sum"}, "one of: max, avg"),
        ({"logits_kernel_size": 3}, "needs atrous_rates"),
        ({"multi_grid": [1, 2, 4]}, "mobilenet_v2 has no option multi_grid"),
        ({"model_variant": "resnet_v1_18", "multi_grid": [1, 2, 4]}, "Give 2 numbers"),
        ({"model_variant": "jitnet", "atrous_rates": 6}, "jitnet has no option atrous_rates"),
        ({"model_variant": "jitnet", "scale": 2}, r"in \(0, 1\]"),
        ({"model_variant": "nas_hnasnet"}, "ends at stride 8"),
        ({"model_variant": "mobilenet_edgetpu", "decoder_output_stride": 4}, "has no decoder"),
        ({"decoder_output_stride": 2}, "one of: 4, 8, 16"),
        ({"decoder_output_is_logits": True}, "needs a decoder"),
        ({"decoder_output_is_logits": True, "decoder_output_stride": 4}, "decoder_filters=3"),
        ({"dense_prediction_cell_json": "absent.json"}, "cannot read absent.json"),
        ({"dense_prediction_cell_json": __file__}, "is not JSON"),
        ({"dense_prediction_cell_json": CELL[0]}, "no list of branches"),
        ({"dense_prediction_cell_json": CELL[1:]}, "the input of .* branch 0 is 0"),
        ({"dense_prediction_cell_json": CELL, "output_stride": 32}, "at most 16"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    usual = {"model_variant": "mobilenet_v2", "num_classes": 3, "crop_size": 33}
    with pytest.raises(UserError, match=message):
        nets.build_segmentation(**usual | arguments)
