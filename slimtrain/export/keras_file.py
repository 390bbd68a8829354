"""The Keras model itself, which loads after `import slimtrain.layers`."""

import io
import json
import re
import zipfile
from collections.abc import Mapping, Sequence

import h5py
import keras
import numpy as np
import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.export.exportable import Arrays, Contents, Exportable, Port, Signature, Trial, shapes
from slimtrain.layers.fake_quant import quantization_ranges
from slimtrain.storage import files
from slimtrain.variables import backing

SUFFIX = ".keras"
METADATA_FILE = "slimtrain.json"


def write(exportable: Exportable, path: str) -> None:
    try:
        exportable.model.save(path)
    except NotImplementedError as error:
        raise _not_serializable() from error
    named = exportable.variables
    names = {id(variable): name for name, variable in named.items()}
    order = [names.get(id(backing(weight))) for weight in exportable.model.weights]
    ports = _ports(exportable.model, exportable.signature)
    with zipfile.ZipFile(path, "a") as archive:
        text = exportable.as_json(*ports, variables=shapes(named), order=order)
        archive.writestr(METADATA_FILE, text)


def read(path: str) -> Contents | None:
    if not path.endswith(SUFFIX) or tf.io.gfile.isdir(path) or files.peek(path, 0, 2) != b"PK":
        return None
    with zipfile.ZipFile(io.BytesIO(files.read_bytes(path))) as archive:
        is_ours = METADATA_FILE in archive.namelist()
        metadata = json.loads(archive.read(METADATA_FILE)) if is_ours else {}
    is_hub_net = metadata.get("run", {}).get("net")

    def load() -> keras.Model:
        try:
            return keras.saving.load_model(path)
        except TypeError as error:
            raise UserError(
                f"{path} has layers that Keras does not know here. It loads {_needs(path)}. Name "
                "a file of your own in --import_module."
            ) from error

    def tensors() -> Arrays:
        if '"module": "keras_hub.' in _member(path, "config.json").decode() and is_hub_net:
            return _tensors_by_layer(_member(path, "model.weights.h5"), metadata["order"])
        model = load()
        pairs = [*zip(metadata["order"], model.weights, strict=True)]
        pairs += quantization_ranges(model).items()
        return {name: x.numpy() for name, x in pairs if name}

    return Contents(metadata, load, tensors)


def try_out(exportable: Exportable, path: str) -> list[Trial]:
    try:
        model, signature = keras.saving.load_model(path), exportable.signature
    except (TypeError, ValueError) as error:
        raise _not_serializable() from error
    title = f"`keras.saving.load_model` loads it {_needs(path)}"
    return [Trial(signature, *_ports(model, signature), signature.run(model), title)]


def _member(path: str, name: str) -> bytes:
    with zipfile.ZipFile(io.BytesIO(files.read_bytes(path))) as archive:
        return archive.read(name)


def _tensors_by_layer(data: bytes, names: Sequence[str]) -> Arrays:
    """Reads the weights of a hub net of release 0.2.0, whose layers only KerasHub could load."""
    found: dict[str, list[np.ndarray]] = {}

    def key(path: str) -> str:
        # Keras numbers unnamed layers anew in each process.
        return re.sub(r"dense_\d+$", "dense", path)

    def walk(group: h5py.Group, parents: tuple[str, ...]) -> None:
        if own := group.get("vars"):
            parents = (*parents, own.attrs["name"])
            # Below the net lie our own layers, and the body with its layers.
            path = "/".join(parents[2:]) or parents[-1].partition(".")[2]
            found.setdefault(key(path), []).extend(own[str(i)][()] for i in range(len(own)))
        for name in sorted(group.keys() - {"vars"}):
            walk(group[name], parents)

    with h5py.File(io.BytesIO(data)) as file:
        walk(file, ())
    return {name: found[key("/".join(name.split("/")[1:-1]))].pop(0) for name in names}


def _ports(model: keras.Model, signature: Signature) -> tuple[Port, list[Port]]:
    """Returns the model's own input and output: the file has no pre- or postprocessing."""
    source = getattr(model, "inputs", [keras.Input(signature.input.shape[1:], name="images")])[0]
    result = model.output if hasattr(model, "output") else model(source)
    is_net = isinstance(result, tuple | list) and isinstance(result[-1], Mapping)
    note = "(a net gives the pair `logits, end_points`)" if is_net else ""
    main = Port.from_tensor("logits" if is_net else "output", keras.tree.flatten(result)[0], note)
    return Port.from_tensor(source.name, source), [main]


def _needs(path: str) -> str:
    """Says what defines the classes and the functions that a file names."""
    config = _member(path, "config.json").decode()
    names = set(re.findall(r'"(?:registered_name|config|activation)": "(\w+>\w+)"', config))
    users = sorted(name.partition(">")[2] for name in names if not _is_ours(name))
    words = "after `import slimtrain.layers`"
    return words + (f" and the code that defines {', '.join(users)}" if users else "")


def _is_ours(name: str) -> bool:
    module = getattr(keras.saving.get_registered_object(name), "__module__", "")
    return module.startswith(("slimtrain.", "keras."))


def _not_serializable() -> UserError:
    return UserError(
        "Keras cannot save this model and load it again. Give its own layers a get_config and "
        "@layers.serializable, or export with --format=saved_model."
    )
