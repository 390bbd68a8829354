"""Deep and transparent images keep their picture."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from slimtrain import datasets
from slimtrain.datasets.readers import decoding
from slimtrain.datasets.readers.pixel_rules import USUAL, PixelRules
from slimtrain.errors import UserError
from tests.datasets.support import encode, read_all, record, write_files, write_records
from tests.support import ROOT

RAMP = np.arange(256).reshape(16, 16)
INK = np.eye(16, dtype=np.uint8)[..., np.newaxis]


def png(values):
    """Pillow writes no colours of 16 bits."""
    return tf.io.encode_png(np.atleast_3d(values).astype(np.uint16)).numpy()


@pytest.mark.parametrize(
    ("save", "expected"),
    [
        (lambda x: png(x * 16), (0, 4095)),
        (lambda x: png(np.dstack([x * 16] * 3)), (0, 4095)),
        (lambda x: encode((x * 4).astype(np.uint16), "TIFF"), (0, 1023)),
        (png, (0, 255)),
        (lambda x: png(x * 257), (0, 65535)),
        (lambda x: png(29000 + x * 8), (29000, 31040)),
        (lambda x: encode((x * 8 - 1000).astype(np.int32), "TIFF"), (-1000, 1040)),
        (lambda x: encode((x / 255).astype(np.float32), "TIFF"), (0, 1)),
    ],
)
def test_one_range_serves_all_of_a_dataset(tmp_path, save, expected):
    dim = {"train/b/1.png": save(RAMP // 4), "val/a/2.png": save(RAMP // 4)}
    dataset = datasets.open_dataset(write_files(tmp_path, {"train/a/0.png": save(RAMP), **dim}))
    sources = dataset.split("val"), dataset.split()
    assert dataset.value_range == expected
    found = [one.read_slowly(n)["image"] for one in sources for n in range(one.num_examples)]
    for image, values in zip(found, [RAMP // 4, RAMP, RAMP // 4], strict=True):
        np.testing.assert_allclose(image, np.dstack([values] * 3), atol=1)


def test_the_users_range_wins_and_must_be_one(tmp_path):
    write_files(tmp_path, {"a/1.png": png(RAMP * 16), "b/1.png": png(RAMP)})
    source = datasets.open_dataset(tmp_path, value_range=(0, 2048)).split()
    assert np.array_equal(read_all(source)[0]["image"][..., 0], np.minimum(RAMP * 2, 255))
    with pytest.raises(UserError, match="as in 0,4095"):
        datasets.open_dataset(tmp_path, value_range=(9, 1))


def drawing(shade, kind="PNG", mode="RGBA"):
    pixels = np.dstack([np.full((16, 16, 3), shade, np.uint8), INK * 255])
    image = Image.fromarray(pixels)
    return encode(image.quantize(2) if mode == "P" else image.convert(mode), kind, lossless=True)


@pytest.mark.parametrize(
    ("data", "ink", "ground"),
    [
        (drawing(0), 0, 255),
        (drawing(255), 255, 0),
        (drawing(90, mode="LA"), 90, 255),
        (drawing(0, mode="P"), 0, 255),
        (drawing(0, "WEBP"), 0, 255),
        (drawing(0, "TIFF"), 0, 255),
        (drawing(0, "GIF"), 0, 255),
    ],
    ids=["black", "white", "grey", "palette", "webp", "tiff", "gif"],
)
def test_ink_gets_a_ground_that_it_shows_on(tmp_path, data, ink, ground):
    source = datasets.open_files([write_files(tmp_path, {"a": data}) / "a"])
    assert np.array_equal(source.read_slowly(0)["image"], np.where(INK, ink, [ground] * 3))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("rules", [USUAL, PixelRules((100, 3000), ignore_alpha=True)])
def test_a_graph_decodes_a_png_as_python_does(rules, channels):
    decode = tf.function(lambda x: decoding.decode(x, channels, rules=rules), autograph=False)
    faded = encode(np.dstack([RAMP.T] * 3 + [RAMP // 32 * 32]).astype(np.uint8))
    deep = png(np.dstack([RAMP * 16] * 3 + [INK * np.uint16(65535)]))
    for data in (drawing(0), drawing(255), drawing(0, mode="P"), faded, png(RAMP * 16), deep):
        expected = decoding.decode_slowly(data, channels, rules=rules)
        np.testing.assert_allclose(decode(tf.constant(data)), expected.astype(int), atol=1)


def test_records_decode_as_slims_did(tmp_path):
    write_records(tmp_path / "train.tfrecord", [record(0, drawing(0)), record(1, png(RAMP * 16))])
    source = datasets.open_split(tmp_path, None)
    for found in (read_all(source), [source.read_slowly(0), source.read_slowly(1)]):
        assert [one["image"].max() for one in found] == [0, 15]


def test_a_phones_photo_is_read_upright(tmp_path):
    """The file holds these pixels, with EXIF's orientation 6. No dependency can write HEIC."""
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:16] = 250
    write_files(tmp_path, {"a.HEIC": (ROOT / "tests/datasets/turned.heic").read_bytes()})
    (found,) = read_all(datasets.open_files([tmp_path / "a.HEIC"]))
    np.testing.assert_allclose(found["image"].astype(int), np.rot90(pixels, -1), atol=12)
