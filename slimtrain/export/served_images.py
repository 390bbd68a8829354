"""Decodes a file within an export, where no Python runs, as the programs would read it."""

import functools

import tensorflow as tf

from slimtrain import limits
from slimtrain.datasets.readers import decoding
from slimtrain.datasets.readers.pixel_rules import USUAL, PixelRules

# The first orientation in EXIF data, in either byte order. \C is any byte.
_ORIENTATION = (
    r"\C*?(?i:exif)\C*?(?:\x12\x01\x03\x00\x01\x00\x00\x00|\x01\x12\x00\x03\x00\x00\x00\x01\x00)"
    r"([\x01-\x08])\x00\C*"
)
# After the palette and any comments, the first frame's controls name a transparent colour.
_CLEAR_GIF = r"GIF8.{9}(...){0,256}(![\xfe\xff]([^!]|![^\xf9])*)?!\xf9\x04[\x01\x05\x09\x0d]"
# How a file of each kind begins. The first that matches counts.
_KINDS = {
    "JPEG": r"\xff\xd8\xff",
    "PNG": r"\x89PNG",
    "WebP": r"RIFF.{4}WEBP",
    "a GIF with transparency": _CLEAR_GIF,
    "GIF": r"GIF8",
    # Of 8, 24 or 32 bits and not compressed, or with the masks of the order BGRA.
    "BMP": r"BM.{12}[^\x0c].{13}([\x08\x18\x20]\0\0|\x20\0\x03.{23}\0\0\xff\0\0\xff\0\0\xff\0)",
    "a BMP that is compressed or has other than 8, 24 or 32 bits": r"BM",
    "a TIFF": r"II[*+]\0|MM\0[*+]",
    "a HEIF or AVIF file": r".{4}ftyp",
    "a PPM file": r"P[1-6f]\s",
}
_DECODED = ("JPEG", "PNG", "WebP", "GIF", "BMP")
_UNDECODED = "it is {}, which TensorFlow cannot decode; convert it to PNG"
_HEADER = 8192


@tf.autograph.experimental.do_not_convert
def decode(
    data: tf.Tensor, number: tf.Tensor, shorter_side: int | None, rules: PixelRules = USUAL
) -> tf.Tensor:
    """Returns upright RGB pixels, shrunk to `shorter_side`. A failure gives its `number`."""
    orientation = _orientation(data)
    # The programs leave a photo to Pillow if it is to be turned or shrunk.
    as_pillow = (orientation > 1) | bool(rules.exact_jpeg or shorter_side)
    attempt = tf.data.Dataset.from_tensors((data, as_pillow)).map(
        tf.autograph.experimental.do_not_convert(functools.partial(_pixels_or_fault, rules))
    )
    failure = tf.data.Dataset.from_tensors(_fault("it is cut off or corrupt"))
    image, fault = attempt.ignore_errors().concatenate(failure).take(1).get_single_element()
    place = tf.strings.format("image {} of the batch, counted from 0, cannot be read: ", number)
    with tf.control_dependencies([tf.debugging.Assert(tf.size(image) > 0, [place + fault])]):
        image = _upright(tf.identity(image), orientation)
    return _shrunk(image, shorter_side) if shorter_side else image


def _pixels_or_fault(
    rules: PixelRules, data: tf.Tensor, as_pillow: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    header = _Header(data)
    faults = ["" if kind in _DECODED else _UNDECODED.format(kind) for kind in _KINDS]
    fault = tf.gather([*faults, decoding.NO_IMAGE], header.kind)
    fault = tf.where(header.area() > limits.IMAGE_PIXELS, decoding.TOO_LARGE, fault)

    def jpeg() -> tf.Tensor:
        usual = functools.partial(
            tf.io.decode_jpeg, tf.where(decoding.has_jpeg_end(data), data, b"")
        )
        return tf.cond(as_pillow, lambda: usual(3, dct_method="INTEGER_ACCURATE"), lambda: usual(3))

    def other() -> tf.Tensor:
        stored = tf.io.decode_image(data, expand_animations=False)
        # Of a BMP with a palette, TensorFlow gives the indices.
        colours = tf.cond(
            tf.shape(stored)[-1] == 1,
            lambda: tf.gather(header.palette(), tf.cast(stored[..., 0], tf.int32)),
            lambda: stored[..., :3],
        )
        alpha = stored[..., 3:]
        is_clear = (tf.size(alpha) > 0) & header.may_have_alpha()
        return tf.cond(is_clear, lambda: rules.on_ground_in_graph(colours, alpha), lambda: colours)

    def png() -> tf.Tensor:
        return decoding.by_the_rules(data, 3, rules, lambda: tf.io.decode_png(data, 3))

    branches = [jpeg, png, other, lambda: _fault("")[0]]
    image = tf.switch_case(tf.where(fault == "", tf.minimum(header.kind, 2), 3), branches)
    return tf.ensure_shape(image, [None, None, 3]), fault


class _Header:
    """The first bytes of a file. `kind` is its place in `_KINDS`, or else their number."""

    def __init__(self, data: tf.Tensor) -> None:
        self._data, self._bytes = data, tf.io.decode_raw(data, tf.uint8, fixed_length=_HEADER)
        # As Latin-1, in which each byte is a character.
        text = tf.strings.unicode_transcode(
            tf.strings.substr(data, 0, _HEADER), "ISO-8859-1", "UTF-8"
        )
        found = [tf.strings.regex_full_match(text, f"(?s)({x}).*") for x in (*_KINDS.values(), "")]
        self.kind = tf.cast(tf.where(found)[0, 0], tf.int32)

    def area(self) -> tf.Tensor:
        """Returns the number of pixels that the file claims."""
        at, zero = self._number, tf.constant(0, tf.int64)
        lossy = (at(26, 2) % 2**14) * (at(28, 2) % 2**14)
        lossless = ((bits := at(21, 4)) % 2**14 + 1) * (bits // 2**14 % 2**14 + 1)
        extended, form = (at(24, 3) + 1) * (at(27, 3) + 1), at(15, 1)
        areas = {
            "JPEG": tf.cond(
                self._is("JPEG"),
                lambda: tf.reduce_prod(tf.io.extract_jpeg_shape(self._data, tf.int64)[:2]),
                lambda: zero,
            ),
            "PNG": at(16, 4, -1) * at(20, 4, -1),
            "WebP": tf.where(
                form == ord("X"), extended, tf.where(form == ord("L"), lossless, lossy)
            ),
            "GIF": at(6, 2) * at(8, 2),
            # The height is negative if the rows run from the top.
            "BMP": at(18, 4) * tf.minimum(height := at(22, 4), 2**32 - height),
        }
        return tf.gather([areas.get(kind, zero) for kind in (*_KINDS, "")], self.kind)

    def palette(self) -> tf.Tensor:
        """Returns the 256 colours after the header of a BMP."""
        start = 14 + tf.minimum(self._number(14, 4), 256)
        return tf.reshape(tf.slice(self._bytes, [start], [1024]), [256, 4])[:, 2::-1]

    def may_have_alpha(self) -> tf.Tensor:
        """A BMP's fourth byte means nothing, unless the header has a mask for it."""
        at = self._number
        return ~self._is("BMP") | ((at(30, 1) == 3) & (at(14, 4) >= 56) & (at(69, 1) > 0))

    def _is(self, kind: str) -> tf.Tensor:
        return self.kind == list(_KINDS).index(kind)

    def _number(self, start: int, length: int, order: int = 1) -> tf.Tensor:
        """Little-endian, or with an `order` of -1 big-endian."""
        digits = tf.cast(tf.slice(self._bytes, [start], [length]), tf.int64)
        return tf.reduce_sum(digits * [256**place for place in range(length)][::order], 0)


def _fault(reason: str | tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.zeros([0, 0, 3], tf.uint8), tf.convert_to_tensor(reason)


def _orientation(data: tf.Tensor) -> tf.Tensor:
    found = tf.strings.regex_replace(data, _ORIENTATION, r"\1", replace_global=False)
    code = tf.where(tf.strings.length(found) == 1, found, b"\x01")
    return tf.cast(tf.io.decode_raw(code, tf.uint8)[0], tf.int32)


def _upright(image: tf.Tensor, code: tf.Tensor) -> tf.Tensor:
    image = tf.cond(code > 4, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    # 2 and 6 are then mirrored, 4 and 8 upside down, and 3 and 7 both.
    flips = tf.gather([[0, 0], [0, 1], [1, 1], [1, 0]], (code - 1) % 4)
    image = tf.reverse(image, tf.where(flips)[:, 0])
    return tf.ensure_shape(image, [None, None, 3])


def _shrunk(image: tf.Tensor, side: int) -> tf.Tensor:
    size = tf.cast(tf.shape(image)[:2], tf.float64)
    size = tf.cast(tf.round(size * tf.minimum(side / tf.reduce_min(size), 1)), tf.int32)
    return tf.saturate_cast(tf.round(tf.image.resize(image, size, antialias=True)), tf.uint8)
