"""Someone who has only an export and its metadata, and prepares images with NumPy and Pillow.

As a program, it answers for each export in a folder, and has of slimtrain only what the manual
names: nothing, and then for Keras `slimtrain.layers`.
"""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

ROUNDINGS = {"down": lambda x: np.floor(x + 1e-9), "nearest": np.rint}
ROUNDINGS["half_up"] = lambda x: np.floor(x + 0.5)


def weights(old, new, method):
    """The matrix that resizes one axis."""
    i, j = np.arange(new)[:, None], np.arange(old)
    if method == "area":
        overlap = np.minimum((i + 1) * old / new, j + 1) - np.maximum(i * old / new, j)
        return overlap.clip(0) * new / old
    place = {
        "asymmetric": i * old / new,
        "half_pixel": (i + 0.5) * old / new - 0.5,
        "align_corners": i * (old - 1) / max(new - 1, 1),
    }[method]
    return (1 - abs(place.clip(0, old - 1) - j)).clip(0)


def resize(x, size, method):
    size = [int(side) for side in size]
    if method.startswith("pillow_"):
        kind = Image.Resampling[method.removeprefix("pillow_").upper()]
        image = Image.fromarray(np.uint8(np.rint(x)).squeeze())
        return np.atleast_3d(np.float64(image.resize(size[::-1], kind)))
    rows, columns = (weights(*pair, method) for pair in zip(x.shape[:2], size, strict=True))
    return np.einsum("ij,jkc,lk->ilc", rows, x, columns, optimize=True)


def placed(x, size, corner, value):
    """A canvas of some size, with the image's corner at a place that may lie outside it."""
    top, left = corner
    x = x[max(-top, 0) :, max(-left, 0) :][: size[0] - max(top, 0), : size[1] - max(left, 0)]
    canvas = np.full((*size, x.shape[2]), value, float)
    canvas[max(top, 0) :, max(left, 0) :][: len(x), : x.shape[1]] = x
    return canvas


def apply(x, op, size=None, method=None, rounding=None, **more):
    own = np.array(x.shape[:2])
    match op:
        case "trim":
            top, left = (own * more["share"]).astype(int)
            return x[top : own[0] - top, left : own[1] - left]
        case "resize":
            return resize(x, size, method)
        case "scale" | "shrink":
            factor = {"cover": max, "within": min}[more["fit"]](size / own)
            is_left = op == "shrink" and factor >= 1
            return x if is_left else resize(x, ROUNDINGS[rounding](own * factor), method)
        case "scale_to_range":
            factor = more["shorter"] / own.min() or 1
            size = ROUNDINGS["down"](own * min(factor, (more["longer"] or np.inf) / own.max()))
            return resize(x, size + (1 - size) % more["factor"], method)
        case "crop_or_pad":
            margins = ROUNDINGS[rounding](abs(size - own) / 2) * np.sign(size - own)
            return placed(x, size, margins.astype(int), 0)
        case "pad":
            return placed(x, np.maximum(own, size), (0, 0), more["value"])
        case "standardize":
            return (x - x.mean()) / max(x.std(), x.size**-0.5)
    raise KeyError(op)


def prepare(about, image):
    """Returns the input, and each operation with the size that the image had before it."""
    said, port, x, history = about["preprocessing"], about["input"], np.float64(image), []
    grey = x @ [[0.2989], [0.587], [0.114]]
    x = {"RGB": x, "BGR": x[..., ::-1], "grey": grey}[said["channel_order"]]
    for operation in said["operations"]:
        history.append((operation["op"], x.shape[:2]))
        x = apply(x, **operation)
    x = (x - said.get("mean", 0)) / said.get("std", 1)
    x = x / port.get("scale", 1) + port.get("zero_point", 0)
    if "int" in port["dtype"]:
        x = np.rint(x).clip(np.iinfo(port["dtype"]).min, np.iinfo(port["dtype"]).max)
    return x.astype(port["dtype"])[None], history


def undo(labels, history):
    for op, size in reversed(history):
        if op != "pad":
            pairs = zip(labels.shape, size, strict=True)
            nearest = (np.floor(np.linspace(0, old - 1, new) + 0.5) for old, new in pairs)
            labels = labels[np.ix_(*(places.astype(int) for places in nearest))]
        labels = labels[: size[0], : size[1]]
    return labels


def open_tflite(path):
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter

    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    (text,) = (model.buffers[x.buffer].data for x in model.metadata if x.name == b"slimtrain")
    run = Interpreter(str(path)).get_signature_runner()
    return json.loads(text.tobytes()), lambda name, x: run(**{name: x})


def open_onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    about = json.loads(session.get_modelmeta().custom_metadata_map["slimtrain"])
    return about, lambda name, x: dict(zip(names, session.run(names, {name: x}), strict=True))


def open_graphdef(path):
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    (note,) = (node for node in graph.node if node.name == "slimtrain/metadata")
    about = json.loads(note.attr["value"].tensor.string_val[0])
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    outputs = {name: f"{node}:0" for name, node in about["nodes"].items()}
    return about, lambda name, x: imported.prune(f"{name}:0", outputs)(tf.constant(x))


def open_saved_model(path):
    import tensorflow as tf

    about = json.loads((path / "assets.extra/slimtrain.json").read_text())
    model = tf.saved_model.load(path)
    return about, lambda name, x: model.signatures["serving_default"](**{name: x})


def open_keras(path):
    import keras

    import slimtrain.layers  # noqa: F401

    model = keras.saving.load_model(path)
    with zipfile.ZipFile(path) as archive:
        about = json.loads(archive.read("slimtrain.json"))
    return about, lambda name, x: {about["outputs"][0]["name"]: keras.tree.flatten(model(x))[0]}


OPENERS = {
    "tflite": open_tflite,
    "onnx": open_onnx,
    "graphdef": open_graphdef,
    "saved_model": open_saved_model,
    "keras": open_keras,
}


def answer(path, image):
    """Returns the main output for an image, from an export whose suffix is its format."""
    about, run = OPENERS[path.suffix[1:]](path)
    x, history = prepare(about, image)
    results = run(about["input"]["name"], x)
    for port, tensor in [(about["input"], x), *((p, results[p["name"]]) for p in about["outputs"])]:
        assert np.asarray(tensor).dtype == port["dtype"]
        assert all(a in (None, b) for a, b in zip(port["shape"], tensor.shape, strict=True))
    port = about["outputs"][0]
    main = (np.float64(results[port["name"]][0]) - port.get("zero_point", 0)) * port.get("scale", 1)
    if "postprocessing" not in about:
        return main
    if "logits" in about["postprocessing"]:
        main = resize(main, x.shape[1:3], "align_corners").argmax(-1)
    return undo(main, history)


if __name__ == "__main__":
    folder, image, answers = Path(sys.argv[1]), Image.open(sys.argv[2]), {}
    sys.modules["slimtrain"] = None
    for format in OPENERS:
        if format == "keras":
            del sys.modules["slimtrain"]
            import keras

            import slimtrain.layers  # noqa: F401

            answers["known to Keras"] = list(keras.saving.get_custom_objects())
        answers |= {path.name: answer(path, image) for path in folder.glob(f"*.{format}")}
    np.savez(folder / "answers.npz", **answers)
