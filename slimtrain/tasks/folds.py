"""`--folds`: a run for each part of the training split, and what they score together."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slimtrain import console
from slimtrain.errors import UserError
from slimtrain.flags.draft import Command
from slimtrain.flags.train import Training
from slimtrain.model_deploy import cluster
from slimtrain.report import history
from slimtrain.storage import files
from slimtrain.tasks import outputs

FILE_NAME = "folds.json"


class CrossValidation(dict[str, dict[str, Any]]):
    """For each figure, its `mean`, its standard deviation `std`, and its value in the `folds`."""

    def __str__(self) -> str:
        rows = [
            (name, *(f"{x:.4f}" for x in (one["mean"], one["std"], *one["folds"])))
            for name, one in self.items()
        ]
        numbers = [f"Fold {i}" for i in range(1, len(rows[0]) - 2)]
        header = ["", "Mean", "Spread", *numbers]
        return console.table(rows, header=header, align="<" + ">" * (len(header) - 1))


def commands(command: Command, options: Training) -> list[Command]:
    """Returns the command of each fold's run."""
    hosts = options.worker_hosts or (), options.ps_hosts or ()
    if cluster.find(*hosts, options.job_name, options.task, options.num_ps_tasks):
        raise UserError("a cluster trains one fold at a time. Add --fold=1, and so on.")
    key, root = options.declarations()["train_dir"].key, files.normalize(options.train_dir)
    outputs.check_replaceable(os.path.join(root, FILE_NAME), _is_ours, f"--{key}")
    own = (
        {"fold": fold, key: os.path.join(root, f"fold_{fold}")}
        for fold in range(1, (options.folds or 0) + 1)
    )
    return [dataclasses.replace(command, stated={**command.stated, **one}) for one in own]


def summarize(train_dir: str, checkpoints: Sequence[str]) -> CrossValidation:
    """Takes each run's last validation. Its best one was chosen on the fold, and would flatter."""
    last = [_last_validation(history.beside(path)) for path in checkpoints]
    shared = {k: [one[k] for one in last] for k in last[0] if all(k in one for one in last)}
    if not shared:
        raise UserError(f"a run in {train_dir} has logged no validation. Train into a new folder.")
    found = CrossValidation(
        (name, {"mean": float(np.mean(x)), "std": float(np.std(x, ddof=1)), "folds": x})
        for name, x in shared.items()
    )
    files.write(os.path.join(files.normalize(train_dir), FILE_NAME), json.dumps(found, indent=2))
    return found


def _last_validation(log: history.History) -> Mapping[str, float]:
    prefix = history.VALIDATION
    return {k.removeprefix(prefix): float(x[-1, 1]) for k, x in log.items() if k.startswith(prefix)}


def _is_ours(path: str) -> bool:
    return b'"std"' in files.peek(path, 0, 200)
