"""Private names of TensorFlow and Keras are used in one module, where an upgrade can find them."""

import ast
import re

import pytest

from tests.support import ROOT

INTERNALS = ROOT / "slimtrain" / "internals.py"
PRIVATE_MODULE = re.compile(
    r"(tensorflow|tf|keras)\.(python|core|compiler|tools|lite\.python|src|(.+\.)?_\w+)\b"
)
# The public methods of a named tuple, `os._exit`, and two of TFDS's, which is not TensorFlow.
ALLOWED = {"_asdict", "_fields", "_replace", "_exit", "_is_gcs_disabled", "_open_url"}
ALLOWED |= {"tf.__version__", "keras.__version__"}


def used(code):
    """Returns the private modules and attributes that the code names."""
    modules, attributes = [], []
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Import(names):
                modules += [alias.name for alias in names]
            case ast.ImportFrom(module, names):
                modules += [f"{module}.{alias.name}" for alias in names]
            case ast.Attribute(ast.Name("tf" | "keras" as library), name):
                modules.append(f"{library}.{name}")
            case ast.Attribute(_, name):
                attributes.append(name)
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
                attributes.append(name)
    is_private = re.compile(r"_[a-z]|__internal__").match
    return {*filter(PRIVATE_MODULE.match, modules), *filter(is_private, attributes)}


def defined(code):
    """Returns the names that the code gives to its own functions, fields and attributes."""
    names = set()
    for node in ast.walk(ast.parse(code)):
        match node:
            case (
                ast.FunctionDef(name)
                | ast.Name(name, ast.Store())
                | ast.Attribute(ast.Name("self" | "cls"), name, ast.Store())
            ):
                names.add(name)
    return names


def test_no_other_module_uses_a_private_name():
    sources = {
        str(path.relative_to(ROOT)): path.read_text()
        for folder in ("slimtrain", "flags", "nets", "datasets", "preprocessing", "examples")
        for path in (ROOT / folder).rglob("*.py")
        if path != INTERNALS
    }
    ours = set().union(*map(defined, sources.values())) - used(INTERNALS.read_text())
    found = {path: used(code) - ours - ALLOWED for path, code in sources.items()}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "code",
    [
        "from tensorflow.python.framework import ops",
        "from tensorflow import python",
        "import keras.src.ops",
        "keras.src.backend",
        "tf.__internal__.autograph",
        "variable._value",
        "self._track_variable(weight)",
        "getattr(tensor, '_keras_history', None)",
    ],
)
def test_each_way_to_a_private_name_is_noticed(code):
    assert used(code) - defined(code)
