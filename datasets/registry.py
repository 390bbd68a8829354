"""Kinds of data that a user registers under a name."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from slimtrain.datasets import checks
from slimtrain.datasets.dataset import Dataset, Request
from slimtrain.datasets.formats import slim_records
from slimtrain.datasets.source import Source
from slimtrain.datasets.spec import (
    TFDS,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.targets import Targets
from slimtrain.errors import UserError

Opener = Callable[[Request], Source]

_REGISTERED: dict[str, Opener] = {}


def register(name: str, opener: Opener) -> None:
    """Adds a kind of data, which `--dataset_name=<name>` then reads.

    Args:
        name: Any but those of slim's datasets. One of your own can be registered again.
        opener: Returns the `Source` of the split that its `Request` asks for. The labels are
            offset and checked afterwards.
    """
    if name in slim_records.DATASETS or name.startswith(TFDS):
        raise UserError(f"the dataset name {name!r} is taken. Choose another.")
    _REGISTERED[name] = opener


def find(name: str | None) -> Opener | None:
    return _REGISTERED.get(name or "")


def names() -> list[str]:
    return sorted([*slim_records.DATASETS, *_REGISTERED])


class RegisteredDataset(Dataset):
    """A user's own kind of data, whose function tells of a split only by opening it."""

    def __init__(self, path: str | None, name: str, opener: Opener, group_by: str | None) -> None:
        super().__init__(path, name, group_by)
        self._opener = opener
        self.idle_flags |= {
            "label_column",
            "numbers_are_names",
            "value_range",
            "ignore_alpha",
            "exact_jpeg",
        }

    @property
    def splits(self) -> Sequence[str | None]:
        return [None]

    @functools.cached_property
    def held_out_split(self) -> str | None:
        try:
            split = self._once(Request(self.path, None, "validation"), None).split
        except UserError:
            return None
        return split if split_names.role(split) in split_names.HELD_OUT else None

    def _read(self, request: Request, targets: Targets | None) -> Source:
        names = targets.shared_names if targets else None
        source = self._opener(dataclasses.replace(request, class_names=names))
        checks.check(source, None)
        return source
