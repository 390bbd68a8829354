"""From an encoded mask to the value of each pixel: an index, a shade of grey, or a colour.

A colour is `COLOUR + 0xRRGGBB`. A grey one is its shade, since many programs save labels as RGB.
"""

import io
import zlib

import numpy as np
import tensorflow as tf
from PIL import Image

from slimtrain.datasets.readers import decoding

COLOUR = 1 << 24

# A PNG begins with a signature and the chunk IHDR, whose last four bytes are its checksum.
_HEADER_BYTES, _DEPTH_AT, _KIND_AT = 33, 24, 25
_RGB, _PALETTE, _RGBA = 2, 3, 6
_BYTES = [bytes([byte]) for byte in range(256)]


def colour_value(rgb: int) -> int:
    return rgb & 0xFF if rgb == (rgb & 0xFF) * 0x010101 else COLOUR + rgb


def brightness(value: int) -> int:
    """Returns a shade of grey as it is, and a colour's brightest channel."""
    return max((value - COLOUR).to_bytes(3)) if value >= COLOUR else value


def spelled(value: int, *, as_colour: bool = False) -> str:
    if value >= COLOUR:
        return f"#{value - COLOUR:06x}"
    return f"#{value * 0x010101:06x}" if as_colour and 0 <= value < 256 else str(value)


@tf.autograph.experimental.do_not_convert
def decode(data: tf.Tensor) -> tf.Tensor:
    """Decodes a PNG to int32 in a graph. Fails on the formats that only `decode_slowly` reads."""
    start = tf.strings.substr(data, 0, _HEADER_BYTES)
    data = tf.where(tf.strings.regex_full_match(start, decoding.SMALL_PNG + r"\C*"), data, b"")
    header = tf.io.decode_raw(tf.strings.substr(data, 0, _HEADER_BYTES), tf.uint8)
    depth, kind = (tf.cast(header[at], tf.int32) for at in (_DEPTH_AT, _KIND_AT))

    def colours() -> tf.Tensor:
        red, green, blue = tf.unstack(tf.cast(tf.io.decode_png(data, 3), tf.int32), axis=-1)
        is_grey = (red == green) & (green == blue)
        return tf.where(is_grey, red, COLOUR + (red * 256 + green) * 256 + blue)

    def indices() -> tf.Tensor:
        grey = tf.cond(kind == _PALETTE, lambda: _without_palette(data, header), lambda: data)
        shades = tf.cond(
            depth == 16,
            lambda: tf.cast(tf.io.decode_png(grey, 1, tf.uint16), tf.int32),
            lambda: tf.cast(tf.io.decode_png(grey, 1), tf.int32),
        )[..., 0]
        # The decoder stretches fewer bits than 8 to the range from 0 to 255.
        is_stretched = (depth == 1) | ((kind == _PALETTE) & (depth < 8))
        return tf.cond(is_stretched, lambda: shades // (255 // (2**depth - 1)), lambda: shades)

    return tf.ensure_shape(tf.cond((kind == _RGB) | (kind == _RGBA), colours, indices), [None] * 2)


def _without_palette(data: tf.Tensor, header: tf.Tensor) -> tf.Tensor:
    """Calls a palette PNG grey, so that TensorFlow gives its indices and not their colours.

    A CRC is linear: changing the kind changes the checksum by the same bits in every header.
    """
    change = bytearray(_HEADER_BYTES)
    change[_KIND_AT] = _PALETTE
    change[-4:] = (zlib.crc32(change[12:-4]) ^ zlib.crc32(bytes(17))).to_bytes(4)
    header = tf.bitwise.bitwise_xor(header, np.frombuffer(change, np.uint8))
    before = tf.raw_ops.StringSplitV2(input=[data], sep=b"IDAT", maxsplit=1)[1][0]
    pixels = tf.strings.substr(data, tf.strings.length(before) - 4, tf.strings.length(data))
    return tf.strings.reduce_join(tf.gather(_BYTES, tf.cast(header, tf.int32))) + pixels


def decode_slowly(data: bytes) -> np.ndarray:
    """Decodes with Pillow, or raises `UnreadableError`. Only a TIFF can give floats."""
    with decoding.opened(data) as image:
        if image.mode == "LA":
            return np.asarray(image.getchannel("L"), np.int32)
        if len(image.getbands()) == 1:
            values = np.asarray(image.convert("L")) // 255 if image.mode == "1" else image
            return np.asarray(values).astype(np.float32 if image.mode == "F" else np.int32)
        red, green, blue = np.asarray(image.convert("RGB")).astype(np.int32).transpose(2, 0, 1)
    return np.where((red == green) & (green == blue), red, COLOUR + (red << 16 | green << 8 | blue))


def encode(values: np.ndarray) -> bytes:
    """Returns a grey PNG: of 8 bits if the values fit, else of 16."""
    buffer = io.BytesIO()
    dtype = np.uint8 if values.max() < 256 else np.uint16
    Image.fromarray(values.astype(dtype)).save(buffer, "PNG")
    return buffer.getvalue()
