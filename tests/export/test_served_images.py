"""A SavedModel reads a file as the programs do, or says why it cannot."""

import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from slimtrain import datasets
from slimtrain.export import served_images
from tests.datasets.support import encode, read_all, write_files
from tests.datasets.test_images import FORMATS, IMAGE, PALETTE, PIXELS
from tests.datasets.test_limits import claiming

# A third of it is clear.
CLEAR = Image.fromarray(np.dstack([PIXELS, np.tile(np.uint8([0, 128, 255]), (16, 8))]))
WIDE = IMAGE.resize((9000, 3))


def oriented(kind, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return encode(IMAGE, kind, exif=exif, lossless=True)


def bmp_with_alpha():
    """Pillow writes no mask for it."""
    header = struct.pack(
        "<IiiHHII16x4I", 56, 24, -16, 1, 32, 3, 0, 0xFF0000, 0xFF00, 0xFF, 0xFF << 24
    )
    return b"BM" + struct.pack("<I4xI", 0, 70) + header + CLEAR.tobytes("raw", "BGRA")


FILES = {name: data for name, (data, _, _) in FORMATS.items() if "tiff" not in name}
FILES |= {f"clear {kind}": encode(CLEAR, kind) for kind in ("PNG", "WEBP", "BMP")}
FILES |= {f"wide {kind}": encode(WIDE, kind) for kind in ("PNG", "WEBP", "BMP", "GIF", "JPEG")}
FILES |= {f"{x} {n}": oriented(x, n) for x in ("PNG", "WEBP", "JPEG") for n in range(1, 9)}
FILES |= {
    "tall and clear": encode(CLEAR.resize((3, 9000), Image.Resampling.NEAREST)),
    "clear and lossless": encode(CLEAR, "WEBP", lossless=True),
    "bmp with alpha": bmp_with_alpha(),
    "grey bmp": encode(IMAGE.convert("L"), "BMP"),
    "grey jpeg": encode(IMAGE.convert("L"), "JPEG"),
    "one bit": encode(IMAGE.convert("1")),
}
KINDS = ("PNG", "JPEG", "BMP", "GIF", "WEBP")
FAULTS = [
    (encode(IMAGE, "TIFF"), "a TIFF, which TensorFlow cannot decode"),
    (encode(IMAGE, "PPM"), "a PPM file"),
    (b"\0\0\0\x1cftypheic", "a HEIF or AVIF file"),
    (encode(IMAGE.convert("1"), "BMP"), "other than 8, 24 or 32 bits"),
    (encode(PALETTE, "GIF", transparency=3), "a GIF with transparency"),
    (encode(PALETTE, "GIF", transparency=3, loop=0), "a GIF with transparency"),
    (b"<html>", "no image in a known format"),
    (b"", "no image in a known format"),
    *((claiming(kind, 11_000), "limit of 120,000,000 pixels") for kind in KINDS),
    *((encode(IMAGE, kind)[:-40], "cut off or corrupt") for kind in KINDS),
]


@pytest.fixture(scope="module")
def decode():
    specs = [tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int32)]
    return tf.function(lambda x, number: served_images.decode(x, number, None), specs)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    root = write_files(tmp_path_factory.mktemp("served"), FILES)
    examples = read_all(datasets.open_files([root / name for name in FILES]))
    return {list(FILES)[example["index"]]: example["image"] for example in examples}


@pytest.mark.parametrize("name", FILES)
def test_it_gives_the_pixels_that_predict_takes(name, decode, expected):
    np.testing.assert_array_equal(decode(FILES[name], 0), expected[name])


@pytest.mark.parametrize(("data", "cause"), FAULTS, ids=[cause for _, cause in FAULTS])
def test_it_names_the_image_that_it_cannot_read_and_the_cause(data, cause, decode):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"image 7 of the batch.*{cause}"):
        decode(data, 7)
