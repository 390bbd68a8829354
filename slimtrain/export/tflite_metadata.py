"""The metadata that LiteRT's and MediaPipe's libraries read from a model: how to scale its input,
and what its classes are called. The slots are those of their `metadata_schema.fbs`."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from slimtrain.export.exportable import Port

KEY = "TFLITE_METADATA"
LABELS_FILE = "labels.txt"

_IMAGE_PROPERTIES, _NORMALIZATION, _AXIS_LABELS = 2, 1, 2
_COLOUR_SPACES = {3: 1, 1: 2}

# A table is a dict from slot to value. An int is one byte, and an array is a vector of floats.
Table = dict[int, Any]


def flatbuffer(metadata: Mapping[str, Any], source: Port, outputs: Sequence[Port]) -> bytes:
    colours = _COLOUR_SPACES.get(source.shape[-1] or 0, 0)
    image: Table = {0: source.name, 3: {0: _IMAGE_PROPERTIES, 1: {0: colours}}}
    if "mean" in (scale := metadata.get("preprocessing", {})):
        options = {slot: np.array(scale[key], "<f4") for slot, key in enumerate(("mean", "std"))}
        image[4] = [{0: _NORMALIZATION, 1: options}]
    count = len(metadata.get("class_names") or ())
    labelled = {6: [{0: LABELS_FILE, 2: _AXIS_LABELS}]}
    tensors = [{0: x.name} | (labelled if x.shape[-1] == count else {}) for x in outputs]
    builder = flatbuffers.Builder()
    builder.Finish(_add(builder, {3: [{2: [image], 3: tensors}], 7: "1.0.0"}), b"M001")
    return bytes(builder.Output())


def with_labels(model: bytes, names: Sequence[str] | None) -> bytes:
    """Appends the labels file, in the zip archive that may end a TFLite model."""
    if not names:
        return model
    text = "".join(" ".join(name.splitlines()) + "\n" for name in names)
    with zipfile.ZipFile(buffer := io.BytesIO(model), "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS_FILE), text.encode(errors="backslashreplace"))
    return buffer.getvalue()


def _add(builder: flatbuffers.Builder, value: Any) -> int:
    """Writes a value after all that it refers to, and returns its offset."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [_add(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {slot: _add(builder, x) for slot, x in value.items() if not isinstance(x, int)}
    builder.StartObject(max(value) + 1)
    for slot, item in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            builder.PrependUint8Slot(slot, item, 0)
    return builder.EndObject()
