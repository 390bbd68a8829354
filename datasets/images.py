"""From encoded bytes to uint8 pixels: by TensorFlow where it is right, else by Pillow."""

import contextlib
import io
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from slimtrain.datasets.source import UnreadableError

# A file of a few kilobytes can claim a size that no memory holds. This many take 360 MB.
MAX_PIXELS = 120_000_000
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels; scale it down"

# Pillow knows many more formats, some of which it reads by running another program.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")

# In these patterns, \C is any byte. They match headers that give sides too short to pass the
# limit, mostly by a high byte below 0x20. Larger images are left to Pillow, which counts exactly.
SMALL_PNG = r"\CPNG\C{12}(\x00\x00[\x00-\x1f]\C){2}"
_SMALL_WEBP = (
    r"RIFF\C{4}WEBPVP8"
    r"( \C{10}(\C[\x00-\x1f]){2}|X\C{8}(\C[\x00-\x1f]\x00){2}|L\C{8}[\x00-\x03\x10-\x13])"
)
# Of 24 bits only: TensorFlow would take the indices of a BMP with a palette for shades of grey.
_SMALL_BMP = r"BM\C{16}(\C[\x00-\x1f]\x00\x00){2}\C{2}\x18\x00"
_NATIVE = rf"({SMALL_PNG}|{_SMALL_WEBP}|{_SMALL_BMP})\C*"
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
# An EXIF orientation other than upright, in either byte order.
_TURNED = (
    r"\C*(\x12\x01\x03\x00\x01\x00\x00\x00|\x01\x12\x00\x03\x00\x00\x00\x01\x00)[\x02-\x08]\x00\C*"
)
_JPEG_EXIF_REACH = 1 << 16


def decode(data: tf.Tensor, channels: int, *, upright: bool = False) -> tf.Tensor:
    """Decodes in a graph. Fails on what only `decode_slowly` reads rightly.

    With `upright`, that includes an image which its EXIF data says to turn.
    """
    is_jpeg = tf.strings.substr(data, 0, len(_JPEG_START)) == _JPEG_START
    native = tf.cond(
        is_jpeg,
        lambda: tf.cond(_has_jpeg_end(data), lambda: _is_small_jpeg(data), lambda: False),
        lambda: tf.strings.regex_full_match(tf.strings.substr(data, 0, 32), _NATIVE),
    )
    if upright:
        metadata = tf.strings.substr(data, 0, tf.where(is_jpeg, _JPEG_EXIF_REACH, tf.int32.max))
        native &= ~tf.strings.regex_full_match(metadata, _TURNED)
    # Decoding nothing fails without a line in TensorFlow's log, which an assertion would write.
    data = tf.cond(native, lambda: data, lambda: tf.constant(b""))
    image = tf.io.decode_image(data, channels, expand_animations=False)
    return tf.ensure_shape(image, [None, None, channels])


def _is_small_jpeg(data: tf.Tensor) -> tf.Tensor:
    shape = tf.io.extract_jpeg_shape(data, tf.int64)
    return shape[0] * shape[1] <= MAX_PIXELS


def _has_jpeg_end(data: tf.Tensor) -> tf.Tensor:
    """Keeps a cut-off file from libjpeg, which would complain on stderr and name no file."""
    return tf.cond(
        tf.strings.substr(data, -len(_JPEG_END), len(_JPEG_END)) == _JPEG_END,
        lambda: tf.constant(True),
        lambda: tf.size(tf.raw_ops.StringSplitV2(input=[data], sep=_JPEG_END, maxsplit=1)[1]) > 1,
    )


def decode_slowly(
    data: bytes, channels: int, *, upright: bool = False, least_side: int | None = None
) -> np.ndarray:
    """Decodes the first frame with Pillow, or raises `UnreadableError`.

    With `least_side`, a JPEG is decoded at a half, a quarter or an eighth of its size, as long as
    both sides keep that length.
    """
    with opened(data) as image:
        if least_side:
            image.draft(None, (least_side, least_side))
        image.load()
        return _pixels(ImageOps.exif_transpose(image) if upright else image, channels)


def size_of(data: bytes, *, upright: bool = False) -> tuple[int, int]:
    """Returns the height and the width, from the header where that tells them."""
    with opened(data) as image:
        is_on_its_side = upright and _orientation(image) >= 5
        return image.size if is_on_its_side else (image.height, image.width)


def if_plain(data: bytes, *, upright: bool = False) -> bytes | None:
    """Returns `data` if TensorFlow 1 would decode it rightly: a JPEG or PNG that needs no turn."""
    if not data.startswith((_JPEG_START, b"\x89PNG")):
        return None
    with opened(data) as image:
        return None if upright and _orientation(image) > 1 else data


def _orientation(image: Image.Image) -> int:
    """EXIF's number for how the image is to be turned: 1 for not at all."""
    # Asked for the EXIF data of a PNG that has none in its header, Pillow decodes all of it.
    has_exif = image.format != "PNG" or "exif" in image.info
    return image.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Opens an image with Pillow. Whatever fails in the block becomes an `UnreadableError`."""
    try:
        with Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableError(_TOO_LARGE)
            yield image
    except Image.DecompressionBombError:
        raise UnreadableError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        reason = "it is no image in a known format" if data else "it is empty"
        raise UnreadableError(reason) from None
    except Exception as error:  # On damaged data, Pillow's decoders raise errors of many types.
        raise UnreadableError(str(error) or type(error).__name__) from error


def _pixels(image: Image.Image, channels: int) -> np.ndarray:
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit values to 255.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise UnreadableError("its pixels are floats of unknown range; save it with 8 or 16 bits")
    elif image.mode == "P":
        image = image.convert("RGBA")
    pixels = np.asarray(image.convert("L" if channels == 1 else "RGB"))
    return pixels.reshape(image.height, image.width, channels)
