"""The old code that a command names, and how a run records that it needs it."""

import functools
import json
import os
from pathlib import Path
from typing import Any

from slimtrain import datasets, nets
from slimtrain.console import log
from slimtrain.datasets.labels import label_file
from slimtrain.datasets.registry import RegisteredDataset
from slimtrain.errors import UserError
from slimtrain.flags import Draft, Options
from slimtrain.flags.data import Data
from slimtrain.flags.declaring import as_typed, as_written
from slimtrain.flags.devices import Deployment
from slimtrain.flags.draft import Values
from slimtrain.flags.net_choice import NetChoice
from slimtrain.legacy import code_backbone, fork_records
from slimtrain.legacy.forks import Fork
from slimtrain.storage import files

# A run records the name of a net or a preprocessing from old code after one of these.
FUNCTION_PREFIX, FORK_PREFIX = "net_fn:", "slim_dir:"
# Many forks have added these, and they mean the same in all.
_COMMON = ("num_classes", "num_samples")
# Each of a fork's scripts, with a flag that only the program in its place has.
_SCRIPTS = {
    "train_image_classifier.py": "train_dir",
    "eval_image_classifier.py": "eval_dir",
    "export_inference_graph.py": "write_text_graphdef",
}
# These are used before a fork is read.
_TOO_EARLY = {"train_dir", "checkpoint_path", "eval_dir", "output_file", *Deployment.declarations()}


def check_named(options: Options, recorded_net: str | None = None) -> None:
    """Refuses a run's flags, or the net that it has recorded, without the code for them."""
    stated = options.view(NetChoice)
    name = recorded_net or stated.model_name or ""
    if name.startswith(FUNCTION_PREFIX) and not stated.net_fn:
        raise UserError(
            "this run's net is code of its own, which runs only when the command line names it. "
            f"Add --net_fn={name.removeprefix(FUNCTION_PREFIX)}, with that file's path."
        )
    of_fork = [x for x in (name, stated.preprocessing_name) if x and x.startswith(FORK_PREFIX)]
    if of_fork and not stated.slim_dir:
        raise UserError(
            f"this run's {of_fork[0].removeprefix(FORK_PREFIX)} is that of a fork of slim, whose "
            "code runs only when the command line names it. Add --slim_dir, with its folder."
        )


def fork_of(options: Options) -> Fork | None:
    """Returns the fork that `--slim_dir` names. Its `FLAGS` have the options' values."""
    stated = options.view(NetChoice)
    if not (folder := stated.slim_dir):
        return None
    own = stated.fork_flags or {}
    fork = _fork(folder, json.dumps(own), _last_change(folder))
    declarations = options.declarations().values()
    values = {d.spelling: as_written(getattr(options, d.field)) for d in declarations}
    fork.project.flags.override({name: x for name, x in values.items() if x is not None})
    fork.check_flags([name for name in fork.given if name not in _COMMON], values)
    return fork


def function_of(options: Options) -> nets.Backbone | None:
    """Returns the net that `--net_fn` names."""
    stated = options.view(NetChoice)
    if not (name := stated.net_fn):
        return None
    folder = os.path.dirname(name.partition(".py:")[0]) or "."
    return _function(name, stated.slim_dir, os.path.abspath(folder), _last_change(folder))


def fork_defaults(draft: Draft[Any], _: object = None) -> Values:
    """Returns the defaults of slim's flags that the fork has changed in the program's script."""
    script = next((name for name, own in _SCRIPTS.items() if draft.takes(own)), "")
    if not (fork := fork_of(draft.options)):
        return {}
    own = {d.spelling: d for d in draft.program.declarations().values() if d.field not in draft}
    read = fork.scripts.get(script)
    # argparse may spell one of slim's flags in another way, as in --batch-size.
    given = {name: x for name, x in fork.given.items() if name in own}
    if unknown := read and sorted(read.unknown & own.keys() - given.keys()):
        log.warning(
            "the fork's %s computes the defaults of %s. Give their values, or slim's apply.",
            *(script, ", ".join(f"--{name}" for name in unknown)),
        )
    changed = {
        name: value
        for name, value in ((read.defaults if read else {}) | given).items()
        if name in own
        and value not in (None, "")
        and as_typed(value) != as_typed(own[name].default)
        if value != own[name].default
    }
    early = {name: changed.pop(name) for name in changed.keys() & _TOO_EARLY}
    if changed:
        log.info("From the defaults of the fork's %s: %s", script, _as_flags(changed))
    if early:
        log.warning(
            "the fork's %s has other defaults. To use them, add %s", script, _as_flags(early)
        )
    count = (draft.options.fork_flags or {}).get("num_samples")
    return ({"num_examples": count} if count and draft.takes("num_examples") else {}) | changed


def check_classes(options: Options, count: int) -> None:
    """Holds a fork's `--num_classes` to the classes that were counted."""
    stated = options.view(NetChoice)
    given = (stated.fork_flags or {}).get("num_classes")
    if given is not None and str(given) not in (str(count), str(count + stated.labels_offset)):
        raise UserError(
            f"--num_classes is {given}, and there are {count} classes. Leave it out. To train on "
            "more classes than the data has, list them all in its labels.txt."
        )


def dataset_of(options: Options) -> datasets.Dataset | None:
    """Returns the data if `--dataset_name` is one of the fork's."""
    check_named(options)
    if not (fork := _with_dataset(options)):
        return None
    data = options.view(Data)
    name, directory = data.dataset_name or "", data.dataset_dir
    if not directory:
        raise UserError(f"the fork's {name} needs its folder. Add --dataset_dir.")
    opener = functools.partial(fork_records.open_split, fork, name)
    return RegisteredDataset(files.normalize(directory), name, opener, data.group_by)


def classes_of(options: Any) -> int | None:
    """Returns the classes that the fork states for its `--dataset_name`, if that is one of its."""
    if not (fork := _with_dataset(options)):
        return None
    split = options.dataset_split_name or "train"
    return fork_records.count_classes(fork, options.dataset_name, split, options.dataset_dir)


def _with_dataset(options: Options) -> Fork | None:
    fork, stated = fork_of(options), options.view(Data)
    name, directory = stated.dataset_name, stated.dataset_dir
    if not (fork and name and fork.has_dataset(name)):
        return None
    # Slim's code would download the names of the classes.
    if name == "imagenet" and not (directory and label_file.read_class_names(directory)):
        return None
    return fork


@functools.lru_cache(2)
def _fork(folder: str, flags: str, _: object) -> Fork:
    return Fork(folder, json.loads(flags))


@functools.lru_cache(2)
def _function(name: str, fork: str | None, *_: object) -> nets.Backbone:
    return code_backbone.load_net_fn(name, [fork] if fork else [])


def _last_change(folder: str) -> tuple[str, int]:
    """Lets a later call in the same process see an edit."""
    root = Path(folder).expanduser().absolute()
    sources = (path for pattern in ("*.py", "*/*.py", "nets/*/*.py") for path in root.glob(pattern))
    return str(root), max((path.stat().st_mtime_ns for path in sources if path.exists()), default=0)


def _as_flags(values: dict[str, Any]) -> str:
    return " ".join(f"--{name}={as_typed(value)}" for name, value in values.items())
