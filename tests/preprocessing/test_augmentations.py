import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from slimtrain import datasets
from slimtrain.model_deploy import InputContext
from slimtrain.preprocessing import gentle, mixup
from slimtrain.preprocessing.rand_augment import CHANGES, change, rand_augment

HEIGHT, WIDTH = 40, 60


def fill(image):
    return (128,) * len(image.getbands())


def affine(image, *matrix):
    return image.transform(image.size, Image.AFFINE, matrix, fillcolor=fill(image))


PILLOW = {
    "identity": lambda x, v: x,
    "auto_contrast": lambda x, v: ImageOps.autocontrast(x),
    "equalize": lambda x, v: ImageOps.equalize(x),
    "posterize": lambda x, v: ImageOps.posterize(x, 8 - round(4 * abs(v))),
    "solarize": lambda x, v: ImageOps.solarize(x, 256 * (1 - abs(v))),
    "brightness": lambda x, v: ImageEnhance.Brightness(x).enhance(1 + 0.9 * v),
    "color": lambda x, v: ImageEnhance.Color(x).enhance(1 + 0.9 * v),
    "contrast": lambda x, v: ImageEnhance.Contrast(x).enhance(1 + 0.9 * v),
    "sharpness": lambda x, v: ImageEnhance.Sharpness(x).enhance(1 + 0.9 * v),
    "rotate": lambda x, v: x.rotate(30 * v, fillcolor=fill(x)),
    "shear_x": lambda x, v: affine(x, 1, 0.3 * v, -0.3 * v * HEIGHT / 2, 0, 1, 0),
    "shear_y": lambda x, v: affine(x, 1, 0, 0, 0.3 * v, 1, -0.3 * v * WIDTH / 2),
    "translate_x": lambda x, v: affine(x, 1, 0, 0.45 * v * WIDTH, 0, 1, 0),
    "translate_y": lambda x, v: affine(x, 1, 0, 0, 0, 1, 0.45 * v * HEIGHT),
}


def noise(channels=3):
    return np.random.RandomState(0).randint(20, 220, (HEIGHT, WIDTH, channels), np.uint8)


def over_seeds(function, count):
    seeds = tf.data.Dataset.range(count).map(lambda i: tf.stack([tf.constant(7, tf.int64), i]))
    return list(seeds.map(function).as_numpy_iterator())


@pytest.mark.parametrize("name", CHANGES)
def test_each_change_is_pillows(name):
    for channels, level in [(3, 0.7), (3, -0.4), (1, 1.0)]:
        pixels = noise(channels)
        expected = np.atleast_3d(PILLOW[name](Image.fromarray(pixels.squeeze()), level))
        gaps = np.abs(change(name, pixels, tf.constant(level)).numpy().astype(int) - expected)
        # Pillow truncates where we round, and places a warp's pixels in fixed point.
        is_warp = name.startswith(("rotate", "shear", "translate"))
        assert np.mean(gaps > 0) < 0.005 if is_warp else gaps.max() <= 1


def test_rand_augment_draws_every_change_and_follows_its_seed():
    pixels = tf.constant(noise())
    first, again = (over_seeds(lambda s: rand_augment(pixels, 1, 7, s), 300) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    possible = [change(name, pixels, tf.constant(v)) for name in CHANGES for v in (0.7, -0.7)]
    assert {x.tobytes() for x in first} == {x.numpy().tobytes() for x in possible}


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 9, 1)])
def test_the_smallest_and_plainest_images_pass_through_everything(shape):
    pixels, seed = tf.fill(shape, tf.constant(9, tf.uint8)), tf.constant([1, 2], tf.int64)
    assert all(change(name, pixels, tf.constant(1.0)).shape == shape for name in CHANGES)
    np.testing.assert_array_equal(gentle.shift(pixels, seed), pixels)
    np.testing.assert_array_equal(gentle.crop_and_flip(pixels, seed, keep_size=True), pixels)


def mixed(count, **alphas):
    """Image `i` has the value `i` throughout, and the class `i`."""
    images = tf.ones((3, 20, 30, 1)) * tf.range(3.0)[:, None, None, None]
    results = over_seeds(
        lambda seed: mixup.mix(images, tf.eye(3), mixup.draw(seed, **alphas)), count
    )
    return map(np.array, zip(*results, strict=True))


@pytest.mark.parametrize("alpha", [0.005, 0.2, 2.0])
def test_mixup_blends_images_and_targets_by_a_beta_draw(alpha):
    images, targets = mixed(1000, mixup_alpha=alpha)
    np.testing.assert_allclose(images[:, :, 5, 5, 0], targets @ np.arange(3), atol=1e-4)
    shares = targets[:, 0, 0]
    assert shares.mean() == pytest.approx(0.5, abs=0.05)
    assert shares.var() == pytest.approx(1 / (4 * (2 * alpha + 1)), rel=0.1)


def test_cutmix_pastes_a_box_and_weighs_the_targets_by_its_area():
    images, targets = mixed(1000, cutmix_alpha=1.0)
    pasted = images[:, 0, :, :, 0] == 2
    assert np.all(pasted | (images[:, 0, :, :, 0] == 0))
    np.testing.assert_array_equal(pasted, pasted.any(2)[:, :, None] & pasted.any(1)[:, None])
    np.testing.assert_allclose(targets[:, 0, 2], pasted.mean((1, 2)), atol=1e-5)
    # A side `s` around a uniform centre keeps `s - s^2 / 4` inside, and `s^2` is uniform.
    assert pasted.mean() == pytest.approx(1 / 2 - 1 / 5 + 1 / 48, abs=0.02)


def test_with_both_alphas_each_method_gets_half_of_the_batches():
    images, _ = mixed(400, mixup_alpha=5.0, cutmix_alpha=5.0)
    assert np.mean(np.ptp(images[:, 0], axis=(1, 2, 3)) > 0) == pytest.approx(0.5, abs=0.08)


def test_a_gentle_crop_keeps_a_third_and_a_shift_never_mirrors():
    ramp = tf.constant(np.broadcast_to(np.arange(WIDTH)[:, None], (HEIGHT, WIDTH, 1)), tf.uint8)
    crops = over_seeds(lambda seed: gentle.crop_and_flip(ramp, seed), 200)
    areas = [crop.size / (HEIGHT * WIDTH) for crop in crops]
    assert 0.35 <= min(areas) < 0.4 < 0.9 < max(areas)
    assert np.mean([x[0, 0] > x[0, -1] for x in crops]) == pytest.approx(0.5, abs=0.1)
    shifted = np.array(over_seeds(lambda seed: gentle.shift(ramp, seed), 200), int)[:, 0, :, 0]
    assert np.diff(shifted).min() == 0
    assert set(shifted[:, 30] - 30) == set(range(-5, 6))


def test_a_batchs_seed_follows_from_its_step_and_its_replica(photos):
    data = datasets.training_input(
        datasets.open_split(photos, "train"),
        lambda example, seed: {"own": seed},
        batch_size=5,
        seed=3,
        batch_transform=lambda batch, seed: batch | {"shared": seed},
    )

    def seeds(context, count):
        return [tuple(batch["shared"].numpy()) for batch in data(context).take(count)]

    whole = seeds(InputContext(1, 0, 2, 0), 12)
    assert len(set(whole)) == 12
    assert seeds(InputContext(2, 1, 2, 3), 3) == whole[7::2]
