"""Images such as 20000 x 1, which are small files and would be huge once enlarged."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from slimtrain import limits
from slimtrain.export import served_images
from slimtrain.nets.hub.description import Description
from slimtrain.preprocessing import deeplab, gentle, hub, preprocessing_factory, resized_crop
from slimtrain.preprocessing.rand_augment import CHANGES, change
from slimtrain.report import thumbnails
from tests.support import within_a_further_gib


def of_a_family(name, image, seed, is_training):
    return preprocessing_factory.get_preprocessing(name, is_training)(image, 224, 200, seed=seed)


def of_a_hub(method, keeps_shape, image, seed, is_training):
    said = Description(None, {}, 224, 0.875, keeps_shape, method, [0] * 3, [1 / 255] * 3)
    return hub.preprocess_image(said, image, 224, 200, is_training, seed=seed)


def of_deeplab(resizing, image, seed, is_training):
    """Gives the label as a further channel."""
    example = {"image": image, "label": tf.cast(image[..., 0], tf.int32)}
    options = {"crop_size": (129, 97), "pad_value": 127.5, "ignore_label": 255} | resizing
    scales = {"min_scale_factor": 0.5, "max_scale_factor": 2.0}
    done = deeplab.preprocess(example, seed, is_training=is_training, **options, **scales)
    return tf.concat([done["image"], tf.cast(done["label"], tf.float32)[..., None]], -1)


WAYS = {name: functools.partial(of_a_family, name) for name in preprocessing_factory._FAMILIES}
WAYS |= {
    f"hub_{method}": functools.partial(of_a_hub, method, True)
    for method in ("nearest", "bilinear", "bicubic", "lanczos3")
}
WAYS |= {
    "hub_square": functools.partial(of_a_hub, "bicubic", False),
    "deeplab": functools.partial(of_deeplab, {}),
    "deeplab_resized": functools.partial(of_deeplab, {"min_resize_value": 65, "resize_factor": 8}),
}
LINES = [(1, 1_000_000, 3), (1_000_000, 1, 3)]


def noise(shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def traced(function, **options):
    signature = [tf.TensorSpec([None, None, 3], tf.uint8), tf.TensorSpec([2], tf.int64)]
    graph = tf.function(lambda image, seed: function(image, seed, **options), autograph=False)
    return graph.get_concrete_function(*signature)


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_preprocessing_takes_little_memory(way, is_training):
    prepare = traced(WAYS[way], is_training=is_training)
    for shape in LINES:
        with within_a_further_gib():
            result = prepare(tf.constant(noise(shape)), tf.constant([0, 1], tf.int64))
        assert np.isfinite(result).all() and max(result.shape) <= limits.ENLARGED_SIDE


@pytest.mark.parametrize("shape", LINES)
def test_augmentations_and_pictures_take_little_memory(shape):
    pixels, seed = noise(shape), tf.constant([0, 1], tf.int64)
    image = tf.constant(pixels)
    with within_a_further_gib():
        same = [change(name, image, tf.constant(0.5)) for name in CHANGES]
        same += [gentle.shift(image, seed), gentle.crop_and_flip(image, seed, keep_size=True)]
        same += [served_images._shrunk(image, 256)]
        picture = thumbnails.from_pixels(pixels, 160)
    assert {tuple(one.shape) for one in same} == {shape}
    assert sorted((picture.width, picture.height)) == [1, 160]


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("way", [way for way in WAYS if way.startswith(("vgg", "hub", "deeplab"))])
def test_the_pixels_are_those_of_the_whole_enlargement(way, is_training, monkeypatch):
    results = []
    for aspect in (1, 1000):
        monkeypatch.setattr(resized_crop, "_THIN_FROM_ASPECT", aspect)
        prepare = traced(WAYS[way], is_training=is_training)
        shapes = [(1, 40, 3), (40, 1, 3), (3, 70, 3), (90, 5, 3), (1, 1, 3), (600, 1300, 3)]
        results += [
            [
                prepare(tf.constant(noise(shape)), tf.constant([0, seed], tf.int64))
                for seed, shape in enumerate(shapes)
            ]
        ]
    for of_the_crop, of_the_whole in zip(*results, strict=True):
        np.testing.assert_allclose(of_the_crop, of_the_whole, atol=0.05)
