"""`run.yaml`: the record of a run, from which other programs learn its model."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import tensorflow as tf

from slimtrain import __version__, datasets, nets
from slimtrain.datasets.splits import group_names
from slimtrain.errors import UserError
from slimtrain.flags import Options, run_flags
from slimtrain.flags.net_choice import NetChoice
from slimtrain.flags.train import Training
from slimtrain.nets.registry import is_hub_model
from slimtrain.storage import downloads, files, yaml_files

NAME = "run.yaml"
FORMAT_VERSION = 3


@dataclasses.dataclass(frozen=True)
class RunFile:
    """What `run.yaml` holds.

    Attributes:
        task: The kind of model, such as "classification".
        flags: The trainer's flags, with what was detected or drawn filled in.
        num_classes: The number of logits.
        class_names: The name of each, if the data had names.
        channels: The channels of the model's input.
        fresh_scopes: Those that did not come from the weights that the run started from.
        origins: The layer that gave each flag which is not at its default.
        won_by_averages: Whether this is a `best/` that the moving averages validated for.
        net: What builds a hub model again without its files, and their revision.
        data: The `DataSpec` that its data was read by, as a file holds it.
    """

    task: str
    flags: dict[str, Any]
    num_classes: int
    class_names: list[str] | None
    channels: int
    fresh_scopes: list[str] | None = None
    origins: dict[str, str] | None = None
    won_by_averages: bool | None = None
    net: dict[str, Any] | None = None
    data: dict[str, Any] | None = None

    @classmethod
    def describe(
        cls,
        task: str,
        options: Training,
        targets: datasets.Targets,
        fresh_scopes: Sequence[str],
        before: Self | None = None,
        spec: datasets.DataSpec | None = None,
    ) -> Self:
        """Returns the record of a run, which may resume that `before`.

        It holds the steps that `--num_epochs` came to.
        """
        flags = options.values() | {"num_epochs": None} | targets.flags
        paths = [d.key for d in options.declarations().values() if d.rules.is_path]
        flags |= {key: anchored(flags[key]) for key in paths if flags.get(key)}
        names = list(targets.names) if targets.names else None
        origins = run_flags.origins(options, before.origins if before else None)
        fresh = list(fresh_scopes) or None
        name = options.view(NetChoice).name
        net = nets.spec(name).record if name and is_hub_model(name) else None
        return cls(
            task,
            flags,
            targets.count,
            names,
            options.channels,
            fresh,
            origins,
            net=net,
            data=spec.content if spec else None,
        )

    @property
    def net_name(self) -> str:
        """The net of a classifier, or the backbone of a segmenter."""
        return self.flags.get("model_name") or self.flags.get("model_variant") or ""

    @property
    def detected_spec(self) -> datasets.DataSpec | None:
        """The spec of its data, unless a user wrote that. Such a one is read from its own file."""
        is_detected = self.data and self.data.get("detected_in")
        return datasets.DataSpec.parse(self.data, NAME) if self.data and is_detected else None

    def values_of(self, trainer: type[Options], fields: Collection[str]) -> dict[str, Any]:
        """Returns the recorded values of some of the trainer's flags, by field."""
        return {k: value for k, value in trainer.by_field(self.flags).items() if k in fields}

    def targets(self, kind: type[datasets.Targets]) -> datasets.Targets:
        return kind.recorded(self.num_classes, self.class_names, self.flags)

    def write(self, directory: str) -> None:
        yaml_files.write(os.path.join(directory, NAME), self.content)

    @property
    def content(self) -> dict[str, Any]:
        head = {"format_version": FORMAT_VERSION, "written_by": f"slimtrain {__version__}"}
        return head | dataclasses.asdict(self)


def anchored(path: str | None) -> str | None:
    """Returns a path as a record holds it, so that it means the same in any folder.

    A URL loses its password and its keys.
    """
    if path and downloads.is_url(path):
        return downloads.shown(path)
    path = path and files.normalize(path)
    return os.path.abspath(path) if path and files.is_local(path) else path


def read(directory: str) -> RunFile | None:
    """Returns the record in a folder, or None if there is none, as in a folder of slim's."""
    path = os.path.join(directory, NAME)
    if not tf.io.gfile.exists(path):
        return None
    run = parse(yaml_files.read(path), path)
    # The records of 0.1.0 do not say so.
    if run.won_by_averages is None and os.path.basename(os.path.normpath(directory)) == "best":
        run = dataclasses.replace(run, won_by_averages=bool(run.flags.get("moving_average_decay")))
    return run


def parse(content: Mapping[str, Any], path: str) -> RunFile:
    """Returns the record that the file `path` held, or raises `UserError` if it is faulty."""
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a later release. Upgrade slimtrain.")
    kinds = {"task": str, "flags": dict, "num_classes": int, "channels": int}
    kinds |= {"format_version": int} | ({"class_names": list} if content.get("class_names") else {})
    kinds |= {key: dict for key in ("origins", "net", "data") if content.get(key)}
    for key in (key for key, kind in kinds.items() if not isinstance(content.get(key), kind)):
        raise UserError(
            f"{path} is damaged or not slimtrain's: it has no valid {key}. Restore it, or move it "
            "away and give the model's flags."
        )
    fields: dict[str, Any] = {f.name: content.get(f.name) for f in dataclasses.fields(RunFile)}
    fields["flags"] = run_flags.everything(fields["flags"], fields["origins"])
    # Release 0.1.0 decoded as TensorFlow does, and its models have learned from that.
    if "ignore_alpha" not in fields["flags"]:
        fields["flags"] |= {"value_range": "0,65535", "ignore_alpha": True}
    # It held each image back by its own hash.
    if "group_by" not in fields["flags"] and fields["flags"].get("validation_fraction"):
        fields["flags"] |= {"group_by": group_names.NOTHING}
    return RunFile(**fields)


def beside(checkpoint_path: str) -> RunFile | None:
    """Returns the record of the run that wrote a checkpoint. Others may share its folder."""
    directory, name = os.path.split(checkpoint_path)
    return read(directory) if "model.ckpt-" in name else None
