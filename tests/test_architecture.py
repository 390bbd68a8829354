"""The rules that hold the package together."""

import ast
import graphlib
import re
import subprocess
import sys

import pytest

from docs import generate, public_names
from slimtrain.__main__ import PROGRAMS
from tests.support import ROOT

# A module may import from its own tier and from those below it.
TIERS = [
    {"__main__", "program", *PROGRAMS},
    {"flags", "tasks", "recipes", "tools"},
    {"report"},
    {"learning", "evaluation", "export", "quantization", "optimizers", "schedules", "losses"},
    {"legacy"},
    {"nets", "datasets", "preprocessing"},
    {"layers", "checkpoints", "model_deploy", "acceleration"},
    {"storage", "process", "console", "errors", "limits", "variables", "__version__"},
    {"internals"},
]
TIER = {name: number for number, names in enumerate(TIERS) for name in names}
SOURCES = [
    path.relative_to(ROOT)
    for folder in ("slimtrain", "flags", "nets", "datasets", "preprocessing")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if path != ROOT / "slimtrain" / "__init__.py"
]
DISPATCHER = ROOT / "slimtrain/recipes/running.py"


def imports(path):
    """Yields the parts of slimtrain that a file imports."""
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((prefix + alias.name).split(".") for alias in node.names)
            yield from (parts[1] for parts in names if parts[0] == "slimtrain" and parts[1:])


def test_imports_run_one_way():
    upwards = []
    for path in SOURCES:
        part = path.with_suffix("").parts[path.parts[0] == "slimtrain"]
        part = "program" if path.stem == "__main__" else part
        upwards += [f"{path} imports {name}" for name in imports(path) if TIER[name] < TIER[part]]
    assert upwards == []


def imported_modules(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_files_import_each_other_even_for_types():
    names = {
        "slimtrain." + ".".join(path.with_suffix("").parts).removeprefix("slimtrain."): path
        for path in SOURCES
    }
    # A package imports its own files, to give their names a home.
    graph = {
        name: {x for own in imported_modules(path) for x in (own, own.rpartition(".")[0])}
        & names.keys()
        for name, path in names.items()
    }
    assert sum(map(len, graph.values())) > 1000
    graphlib.TopologicalSorter(graph).prepare()


def test_no_verb_imports_a_task():
    own = re.compile(r"slimtrain\.(recipes|(tasks|flags)\.(classification|segmentation|recipes))")
    shared = [*(ROOT / "slimtrain/tasks").glob("*.py"), *(ROOT / "slimtrain/tasks/verbs").iterdir()]
    paths = [path for path in shared if path.suffix == ".py"]
    assert len(paths) > 10
    assert [(p.name, name) for p in paths for name in imported_modules(p) if own.match(name)] == []


def test_recipes_use_only_public_names():
    modules = {module.__name__: module.__all__ for module in public_names.modules()}
    public = {f"{module}.{name}" for module, names in modules.items() for name in names}
    private = set()
    # The dispatcher is to the recipes what a program is to the other tasks.
    for path in set((ROOT / "slimtrain/recipes").rglob("*.py")) - {DISPATCHER}:
        names = {name.rpartition(".")[2]: name for name in imported_modules(path)}
        used = {*names.values()}
        for node in ast.walk(ast.parse(path.read_text())):
            first, *rest = ast.unparse(node).split(".") if isinstance(node, ast.Attribute) else [""]
            if first in names and (owner := ".".join([names[first], *rest[:-1]])) in modules:
                used.add(f"{owner}.{rest[-1]}")
        ours = {name for name in used if re.match(r"slimtrain\.(?!recipes)", name)}
        private |= ours - public - modules.keys()
    assert private == set()


def python(code, cwd):
    result = subprocess.run([sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("module", ["slimtrain", *generate.programs()])
def test_help_loads_no_tensorflow(module, tmp_path):
    code = f"""
import atexit, runpy, sys
atexit.register(lambda: print("loaded:", {{"tensorflow", "keras"}} & set(sys.modules)))
sys.argv[1:] = ["--help"]
runpy.run_module({module!r}, run_name="__main__")
"""
    output = python(code, tmp_path)
    assert output.startswith("usage: ")
    assert module.rpartition(".")[2] in output.splitlines()[0]
    assert output.endswith("loaded: set()\n")


def test_a_program_loads_what_keras_can_do_without_only_when_it_asks(tmp_path):
    code = """
import gc, sys
from slimtrain import flags, program

@program.entry_point(flags.Program)
def main(options):
    print({"keras", "sklearn", "pandas", "matplotlib"} & {*sys.modules}, gc.isenabled())
    from sklearn import metrics
    print(metrics.accuracy_score([0, 1], [0, 0]))

main([])
"""
    assert python(code, tmp_path) == "{'keras'} True\n0.5\n"


def test_the_tuned_defaults_give_way_to_the_users(tmp_path):
    code = """
import os
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.pop("TF_CPU_ALLOCATOR_USE_BFC")
import slimtrain
print(os.environ["TF_ENABLE_ONEDNN_OPTS"], os.environ["TF_CPU_ALLOCATOR_USE_BFC"])
"""
    assert python(code, tmp_path) == "0 true\n"


def test_importing_defines_no_flag_and_touches_no_device(tmp_path):
    modules = [".".join(path.with_suffix("").parts).removeprefix("slimtrain.") for path in SOURCES]
    code = f"""
import importlib, sys, slimtrain, tensorflow as tf
from absl import flags
for module in {modules!r}:
    importlib.import_module("slimtrain." + module.removesuffix(".__init__"))
print([name for name in flags.FLAGS.flags_by_module_dict() if "slimtrain" in name])
print({{"tf_slim", "tf_keras"}} & {{part for name in sys.modules for part in name.split(".")}})
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
"""
    assert python(code, tmp_path) == "[]\nset()\n"
