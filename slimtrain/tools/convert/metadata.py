"""Takes out of an image file all that is not the picture: where, when and by whom it was made."""

import re

_PNG_START = b"\x89PNG\r\n\x1a\n"
# The chunks that decide a PNG's pixels or their colours.
_PNG_PICTURE = (b"IHDR", b"PLTE", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"sBIT", b"IDAT")
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"

# Within a JPEG's compressed data, 0xff is followed by 0 or by the number of a restart.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_END, _SCAN, _COMMENT = 0xD9, 0xDA, 0xFE
_APPLICATIONS = range(0xE0, 0xF0)
# The applications' segments that tell how the colours are coded.
_JPEG_COLOURS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")


def stripped(data: bytes) -> bytes:
    """Returns a JPEG or a PNG without EXIF, XMP, comments and whatever follows its end.

    The compressed pixels are copied as they are. Any other format is returned unchanged.
    """
    if data.startswith(_PNG_START):
        return _strip_png(data)
    return _strip_jpeg(data) if data.startswith(b"\xff\xd8") else data


def _strip_png(data: bytes) -> bytes:
    kept, at = [_PNG_START], len(_PNG_START)
    while (kind := data[at + 4 : at + 8]) not in (b"IEND", b""):
        end = at + 12 + int.from_bytes(data[at : at + 4])
        if kind in _PNG_PICTURE:
            kept.append(data[at:end])
        at = end
    return b"".join([*kept, _PNG_END])


def _strip_jpeg(data: bytes) -> bytes:
    """Phones put further photos and films after the end, each with a location of its own."""
    kept, at = [data[:2]], 2
    while (marker := _MARKER.search(data, at)) and (kind := marker[0][1]) != _END:
        start = marker.start()
        at = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if kind == _SCAN:
            at = following.start() if (following := _MARKER.search(data, at)) else len(data)
        is_note = kind == _COMMENT or kind in _APPLICATIONS
        if not is_note or data.startswith(_JPEG_COLOURS, start + 4):
            kept.append(data[start:at])
    return b"".join([*kept, bytes([0xFF, _END])])
