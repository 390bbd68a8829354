"""Folders of hub models with seeded weights, whose answers `tests/reference/hub` holds."""

import json
import lzma
import shutil

import safetensors.numpy

from tests.reference.hub import seeded
from tests.support import REFERENCE

HUB = REFERENCE / "hub"
SEEDED = json.loads(lzma.decompress((HUB / "seeded.json.xz").read_bytes()))


def write_seeded(name, parent):
    """Returns the folder, as `--model_name` takes it."""
    (folder := parent / name.replace(" ", "_")).mkdir()
    (folder / "config.json").write_text(json.dumps(SEEDED[name]["config"]))
    shutil.copy(HUB / "vit" / "preprocessor_config.json", folder)
    shapes, gain = SEEDED[name]["shapes"], SEEDED[name]["gain"]
    tensors = {key: seeded.tensor(key, shape, gain) for key, shape in shapes.items() if shape}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return str(folder)
