"""The Keras model itself, which loads after `import slimtrain.layers`."""

import io
import json
import re
import zipfile
from collections.abc import Mapping

import keras
import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.export.exportable import Arrays, Contents, Exportable, Port, Signature, Trial, shapes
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

    def load() -> keras.Model:
        try:
            return keras.saving.load_model(path)
        except TypeError as error:
            raise UserError(
                f"{path} has layers that Keras does not know here. It loads {_needs(path)}. Name "
                "a file of your own in --import_module."
            ) from error

    def tensors() -> Arrays:
        pairs = zip(metadata["order"], load().weights, strict=True)
        return {name: x.numpy() for name, x in pairs if name}

    return Contents(metadata, load, tensors)


def try_out(exportable: Exportable, path: str) -> list[Trial]:
    try:
        model, signature = keras.saving.load_model(path), exportable.signature
    except (TypeError, ValueError) as error:
        raise _not_serializable() from error
    title = f"`keras.saving.load_model` loads it {_needs(path)}"
    return [Trial(signature, *_ports(model, signature), signature.run(model), title)]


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
    with zipfile.ZipFile(io.BytesIO(files.read_bytes(path))) as archive:
        config = archive.read("config.json").decode()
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
