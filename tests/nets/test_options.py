"""What the options do, and what is refused."""

import numpy as np
import pytest
import tensorflow as tf

from slimtrain import layers, nets, variables
from slimtrain.errors import UserError
from slimtrain.layers.dropout_layers import DropPath
from tests.nets.recipes import load_case, recipe_images, recipe_net
from tests.support import relative_error

THIN = {"depth_multiplier": 0.1}
SHORT = {"num_cells": 3, "num_conv_filters": 8}


def test_final_endpoint_stops_the_net_where_later_layers_would_not_fit():
    model = nets.build("inception_v3", 5, input_shape=(15, 15, 3), final_endpoint="Conv2d_2b_3x3")
    output, end_points = model(np.ones((1, 15, 15, 3)))
    assert list(end_points) == ["Conv2d_1a_3x3", "Conv2d_2a_3x3", "Conv2d_2b_3x3"]
    assert output.shape == (1, 5, 5, 64)
    assert np.array_equal(output, end_points["Conv2d_2b_3x3"])
    assert {name.split("/")[1] for name in variables.by_name(model)} == set(end_points)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mobilenet_v9", {}, "unknown net 'mobilenet_v9'. The nearest: mobilenet_v"),
        ("lenet", {"global_pool": True}, "Its options: dropout_keep_prob, final_endpoint"),
        ("lenet", {"final_endpoint": "conv3"}, "one of: conv1, pool1, conv2, pool2, Flatten"),
        ("lenet", {"dropout_keep_prob": 0}, r"Give one in \(0, 1\]"),
        ("lenet", {"input_shape": (None, None, 1)}, "fixed size"),
        ("lenet", {"input_shape": (28, 28, None)}, "channels"),
        ("lenet", {"input_shape": (0, 28, 1)}, "at least 1"),
        ("i3d", {"input_shape": (224, 224, 3)}, r"input_shape like \(64, 224, 224, 3\)"),
        ("mobilenet_v1", {"output_stride": 4}, "one of: None, 8, 16, 32"),
        ("mobilenet_v1", {"depth_multiplier": 0}, "depth_multiplier is 0"),
        ("mobilenet_v1", {"depth_multiplier": "thin"}, "depth_multiplier is 'thin'"),
        ("mobilenet_v1", {"global_pool": "false"}, "global_pool is 'false'. Give True or False"),
        ("mobilenet_v1", {"batch_norm_decay": 1.5}, "decay"),
        ("mobilenet_v1", {"input_shape": (320, 320, 3), **THIN}, "2x2 map.*global_pool=True"),
        ("mobilenet_v2", {"output_stride": 6}, "one of: None, 1, 2, 4, 8, 16, 32"),
        ("resnet_v1_50", {"output_stride": 12}, "one of: None, 4, 8, 16, 32"),
        ("resnet_v1_50", {"global_pool": False, **THIN}, "7x7 map.*spatial_squeeze=False"),
        ("vgg_16", {"fc_conv_padding": "FULL"}, "one of: VALID, SAME"),
        ("alexnet_v2", {"input_shape": (64, 64, 3)}, "too small.*larger image size"),
        ("inception_v3", {"input_shape": (96, 96, 3), **THIN}, "too small.*create_aux_logits"),
        ("nasnet_mobile", {"input_shape": (64, 64, 3), **SHORT}, "too small.*use_aux_head"),
        ("nasnet_cifar", {"input_shape": (None, None, 3), **SHORT}, "fixed size.*use_aux_head"),
        ("nasnet_cifar", {"drop_path_keep_prob": 1.5}, r"Give one in \(0, 1\]"),
        ("nasnet_cifar", {"num_cells": 2}, "num_cells of at least 3"),
        ("pnasnet_mobile", {"skip_reduction_layer_input": True}, "no reduction cell"),
        ("s3dg", {"gating_startat": "Mixed_9z"}, "one of: Conv2d_2c_3x3, Mixed_3b"),
    ],
)
def test_bad_input_is_refused_with_its_cure(name, options, message):
    with pytest.raises(UserError, match=message) as refusal:
        nets.build(name, 5, **options)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("mobilenet_v1_025", {"global_pool": True}, (70, 45, 3)),
        ("mobilenet_v3_small_minimalistic", THIN, (230, 260, 3)),
        ("resnet_v2_50", {"output_stride": 8, **THIN}, (70, 45, 3)),
        ("nasnet_mobile", {"use_aux_head": False, **SHORT}, (70, 45, 3)),
        ("inception_v3", {"global_pool": True, **THIN}, (300, 380, 3)),
        ("s3dg", {"global_pool": True, **THIN}, (16, 40, 70, 3)),
    ],
)
def test_net_of_any_size_equals_the_net_of_that_size(name, options, shape):
    case = load_case(name)
    images = recipe_images(case, (2, *shape))
    fixed = recipe_net(case, input_shape=shape, **options)
    free = recipe_net(case, input_shape=(None,) * (len(shape) - 1) + (3,), **options)
    logits, _ = free(images)
    assert logits.shape == (2, case["num_classes"])
    assert relative_error(logits, fixed(images)[0]) < 1e-4


@pytest.mark.parametrize(
    ("side", "message"), [(320, "2x2 map.*global_pool=True"), (64, "too small")]
)
def test_net_of_any_size_refuses_images_that_do_not_fit(side, message):
    model = nets.build("mobilenet_v1", 5, input_shape=(None, None, 3), **THIN)
    with pytest.raises(UserError, match=message):
        model(np.zeros((1, side, side, 3)))


def test_scope_renames_the_variables_and_the_end_points():
    model = nets.build("resnet_v1_50", 5, scope="teacher/net", final_endpoint="teacher/net/block1")
    assert all(name.startswith("teacher/net/") for name in variables.by_name(model))
    model = nets.build("nasnet_cifar", 5, scope="teacher", final_endpoint="Stem")
    assert next(iter(variables.by_name(model))) == "teacher/l1_stem_3x3/weights"


def test_drop_path_deepens_from_cell_to_cell():
    model = nets.build("nasnet_cifar", 5, total_training_steps=100, **SHORT)
    paths = layers.find_layers(model, DropPath)
    ratios = {layer.scope.split("/")[0]: layer.depth_ratio for layer in paths}
    order = ["cell_0", "reduction_cell_0", "cell_1", "reduction_cell_1", "cell_2"]
    assert ratios == dict(zip(order, [0.2, 0.4, 0.6, 0.8, 1.0], strict=True))
    # Every path but the identities: 8 in a normal cell and 9 in a reduction cell.
    assert len(paths) == 3 * 8 + 2 * 9
    assert {(layer.keep_prob, layer.total_training_steps) for layer in paths} == {(0.6, 100)}


@pytest.mark.parametrize(("step", "keep_prob"), [(0, 1.0), (50, 0.9), (100, 0.8), (900, 0.8)])
def test_drop_path_follows_the_step_and_drops_whole_examples(step, keep_prob):
    layer = DropPath("path", keep_prob=0.6, depth_ratio=0.5, total_training_steps=100)
    x = tf.ones((20_000, 2, 2, 1))
    layer.start_step(1, step)
    y = layer(x, training=True).numpy().reshape(-1, 4)
    assert (y == y[:, :1]).all()
    assert (y > 0).mean() == pytest.approx(keep_prob, abs=0.01)
    assert y[y > 0] == pytest.approx(1 / keep_prob)
    assert np.array_equal(layer(x, training=False), x)
