"""From encoded bytes to uint8 pixels: by TensorFlow where it is right, else by Pillow."""

import contextlib
import functools
import io
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pi_heif
import tensorflow as tf
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from slimtrain import limits
from slimtrain.datasets.readers.pixel_rules import AS_SLIM, USUAL, PixelRules
from slimtrain.datasets.readers.store import UnreadableError

TOO_LARGE = f"it has more than the limit of {limits.IMAGE_PIXELS:,} pixels; scale it down"
NO_IMAGE = "it is no image in a known format"

pi_heif.register_heif_opener()
# Pillow knows many more formats, some of which it reads by running another program.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF", "HEIF")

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
_JPEG_START, _JPEG_END, _PNG_START = b"\xff\xd8\xff", b"\xff\xd9", b"\x89PNG"
# An EXIF orientation other than upright, in either byte order.
_TURNED = (
    r"\C*(\x12\x01\x03\x00\x01\x00\x00\x00|\x01\x12\x00\x03\x00\x00\x00\x01\x00)[\x02-\x08]\x00\C*"
)
_JPEG_EXIF_REACH = 1 << 16
# A PNG of 16 bits, or with alpha in its pixels or in a chunk before them.
_DEEP_OR_CLEAR_PNG = r"\CPNG\C{20}(\x10|\C[\x04\x06]|\C*tRNS)\C*"
_PNG_DEPTH_AT, _PNG_CHUNKS_REACH = 24, 1 << 14
_DEEP_COLOURS = re.compile(r"RGB[AX]?;16[BLN]")


@tf.autograph.experimental.do_not_convert
def decode(
    data: tf.Tensor, channels: int, *, upright: bool = False, rules: PixelRules = USUAL
) -> tf.Tensor:
    """Decodes in a graph. Fails on what only `decode_slowly` reads rightly.

    With `upright`, that includes an image which its EXIF data says to turn.
    """
    is_jpeg = tf.strings.substr(data, 0, len(_JPEG_START)) == _JPEG_START
    native = tf.cond(
        is_jpeg,
        lambda: tf.cond(has_jpeg_end(data), lambda: _is_small_jpeg(data), lambda: False),
        lambda: tf.strings.regex_full_match(tf.strings.substr(data, 0, 32), _NATIVE),
    )
    if upright:
        metadata = tf.strings.substr(data, 0, tf.where(is_jpeg, _JPEG_EXIF_REACH, tf.int32.max))
        native &= ~tf.strings.regex_full_match(metadata, _TURNED)
    # Decoding nothing fails without a line in TensorFlow's log, which an assertion would write.
    data = tf.cond(native, lambda: data, lambda: tf.constant(b""))

    def plainly() -> tf.Tensor:
        usual = functools.partial(tf.io.decode_image, data, channels, expand_animations=False)
        exact = functools.partial(tf.io.decode_jpeg, data, channels, dct_method="INTEGER_ACCURATE")
        return tf.cond(is_jpeg, exact, usual) if rules.exact_jpeg else usual()

    return by_the_rules(data, channels, rules, plainly)


def by_the_rules(
    data: tf.Tensor, channels: int, rules: PixelRules, plainly: Callable[[], tf.Tensor]
) -> tf.Tensor:
    """Decodes a PNG that is deep or transparent, and leaves any other file to `plainly`."""
    if rules == AS_SLIM:
        return tf.ensure_shape(plainly(), [None, None, channels])
    is_png = tf.strings.substr(data, 0, len(_PNG_START)) == _PNG_START
    start = tf.strings.substr(data, 0, tf.where(is_png, _PNG_CHUNKS_REACH, 0))
    needs_rules = tf.strings.regex_full_match(start, _DEEP_OR_CLEAR_PNG)
    image = tf.cond(needs_rules, lambda: _decode_png(data, channels, rules), plainly)
    return tf.ensure_shape(image, [None, None, channels])


def _decode_png(data: tf.Tensor, channels: int, rules: PixelRules) -> tf.Tensor:
    def planes(dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
        values = tf.io.decode_png(data, 4, dtype)
        colours = values[..., :3] if channels == 3 else tf.io.decode_png(data, channels, dtype)
        return colours, values[..., 3:]

    def deep() -> tuple[tf.Tensor, tf.Tensor]:
        colours, alpha = planes(tf.uint16)
        return rules.to_8_bits_in_graph(colours), tf.cast(tf.cast(alpha, tf.int32) // 256, tf.uint8)

    is_deep = tf.strings.substr(data, _PNG_DEPTH_AT, 1) == b"\x10"
    return rules.on_ground_in_graph(*tf.cond(is_deep, deep, lambda: planes(tf.uint8)))


def _is_small_jpeg(data: tf.Tensor) -> tf.Tensor:
    shape = tf.io.extract_jpeg_shape(data, tf.int64)
    return shape[0] * shape[1] <= limits.IMAGE_PIXELS


def has_jpeg_end(data: tf.Tensor) -> tf.Tensor:
    """Keeps a cut-off file from libjpeg, which would complain on stderr and name no file."""
    return tf.cond(
        tf.strings.substr(data, -len(_JPEG_END), len(_JPEG_END)) == _JPEG_END,
        lambda: tf.constant(True),
        lambda: tf.size(tf.raw_ops.StringSplitV2(input=[data], sep=_JPEG_END, maxsplit=1)[1]) > 1,
    )


def decode_slowly(
    data: bytes,
    channels: int,
    *,
    upright: bool = False,
    rules: PixelRules = USUAL,
    least_side: int | None = None,
) -> np.ndarray:
    """Decodes the first frame with Pillow, or raises `UnreadableError`.

    With `least_side`, a JPEG is decoded at a half, a quarter or an eighth of its size, as long as
    both sides keep that length.
    """
    deep = deep_values(data, upright=upright)
    with opened(data) as stored:
        if least_side:
            stored.draft(None, (least_side, least_side))
        stored.load()
        image = ImageOps.exif_transpose(stored) if upright else stored
        alpha = None
        if image.has_transparency_data:
            image = image.convert("RGBA")
            alpha = np.asarray(image.getchannel("A"))[..., np.newaxis]
        if deep is not None:
            image = Image.fromarray(rules.to_8_bits(deep))
        colours = np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))
    return colours if alpha is None else rules.on_ground(colours, alpha)


def deep_values(data: bytes, *, upright: bool = False) -> np.ndarray | None:
    """Returns the values of an image that has more than 8 bits for each, else None."""

    def values(image: Image.Image) -> np.ndarray:
        image.load()
        return np.asarray(ImageOps.exif_transpose(image) if upright else image)

    # Pillow reads no deep JPEG, and opening a small one takes as long as decoding it.
    if data.startswith(_JPEG_START):
        return None
    with opened(data) as image:
        if image.mode.startswith(("I", "F")):
            return values(image)
        if not (layout := _DEEP_COLOURS.search(str([tile.args for tile in image.tile[:1]]))):
            return None
        high = values(image)[..., :3].astype(np.uint16)
    # Of a colour in 16 bits, Pillow gives the high byte. In the other byte order, that is the low.
    other = layout[0][:-1] + ("L" if layout[0].endswith("B") else "B")
    with opened(data) as image:
        image.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile
        ]
        return high << 8 | values(image)[..., :3]


def size_of(data: bytes, *, upright: bool = False) -> tuple[int, int]:
    """Returns the height and the width, from the header where that tells them."""
    with opened(data) as image:
        is_on_its_side = upright and orientation(image) >= 5
        return image.size if is_on_its_side else (image.height, image.width)


def if_plain(data: bytes, *, upright: bool = False, rules: PixelRules = USUAL) -> bytes | None:
    """Returns `data` if TensorFlow 1 would decode it rightly: a JPEG or PNG that needs no more."""
    if not data.startswith((_JPEG_START, _PNG_START)):
        return None
    with opened(data) as image:
        is_deep = image.format == "PNG" and data[_PNG_DEPTH_AT] == 16
        needs_rules = rules != AS_SLIM and (is_deep or image.has_transparency_data)
        return None if needs_rules or (upright and orientation(image) > 1) else data


def orientation(image: Image.Image) -> int:
    """EXIF's number for how the image is to be turned: 1 for not at all."""
    # Asked for the EXIF data of a PNG that has none in its header, Pillow decodes all of it.
    has_exif = image.format != "PNG" or "exif" in image.info
    return image.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1


def check_size(image: Image.Image) -> None:
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise UnreadableError(TOO_LARGE)


@contextlib.contextmanager
def opened(data: bytes | io.RawIOBase) -> Iterator[ImageFile.ImageFile]:
    """Opens an image with Pillow. Whatever fails in the block becomes an `UnreadableError`."""
    try:
        file: Any = io.BytesIO(data) if isinstance(data, bytes) else data
        with Image.open(file, formats=_PILLOW_FORMATS) as image:
            check_size(image)
            yield image
    except Image.DecompressionBombError:
        raise UnreadableError(TOO_LARGE) from None
    except UnidentifiedImageError:
        reason = NO_IMAGE if data else "it is empty"
        raise UnreadableError(reason) from None
    except Exception as error:  # On damaged data, Pillow's decoders raise errors of many types.
        raise UnreadableError(str(error) or type(error).__name__) from error
