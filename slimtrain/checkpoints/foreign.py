"""Recognises other tools' files, so that they are not reported as damaged checkpoints."""

import re

from slimtrain.errors import UserError
from slimtrain.storage import files

TFLITE = rb"(?s).{4}TFL3"
# The version of the format, and then its producer, domain, model version, description or graph.
ONNX = rb"(?s)\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]"

_OWN_SOURCE = "Name the checkpoint or the frozen graph that it was made from"
_AS_BACKBONE = "Load it in a nets.KerasBackbone, and name that file in --import_module."
# How a file begins, what it then is, and what to do. The first that matches counts.
_KINDS = (
    (TFLITE, "a TFLite model", f"{_OWN_SOURCE}, or run it in LiteRT."),
    (rb"(?s)\x08\x01\x12", "the graph of a SavedModel", f"{_OWN_SOURCE}."),
    (ONNX, "an ONNX model", f"{_OWN_SOURCE}, or run it in ONNX Runtime."),
    (rb"\x89HDF", "an HDF5 file, as Keras writes them", _AS_BACKBONE),
    (rb"(?s)PK.{28}(metadata|config)\.json", "a Keras model", _AS_BACKBONE),
    (
        rb"(?s)\x80[\x02-\x05]|PK.{28}[^\0]*\.pkl",
        "a pickle, as PyTorch writes them",
        "For a model of timm or transformers, give --model_name=hf://OWNER/NAME --pretrained.",
    ),
    (rb"(?s)\x93NUMPY|PK.{28}[^\0]*\.npy", "a file of NumPy's", f"{_OWN_SOURCE}."),
    (rb"PK\x03\x04", "a zip archive", "Unpack it, and name the checkpoint in it."),
    (rb"\s*(#.*\s+)*node \{", "a graph in text", "Name it in --graph, beside its checkpoint."),
    (rb"\xff\xd8\xff|\x89PNG", "an image", "Name a checkpoint in its place."),
)


def refuse_if_known(path: str) -> None:
    """Raises a `UserError` that says what a file is, if its first bytes tell."""
    start = files.peek(path, 0, 256)
    for pattern, kind, cure in _KINDS:
        if re.match(pattern, start):
            raise UserError(f"{path} is {kind}, and slimtrain cannot take a net from it. {cure}")
