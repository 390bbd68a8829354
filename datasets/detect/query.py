"""What the user has said of some data, and the errors of detection."""

import dataclasses
from collections.abc import Sequence

from slimtrain.datasets.spec import CLASSES
from slimtrain.errors import UserError


@dataclasses.dataclass(frozen=True)
class Query:
    """The kind of targets that is sought, and the arguments of `open_dataset` that bear on it.

    Attributes:
        file: The file that was named in place of a folder.
    """

    targets: str = CLASSES
    dataset_name: str | None = None
    named_splits: Sequence[str] = ()
    label_column: str | None = None
    numbers_are_names: bool = False
    group_by: str | None = None
    file: str | None = None


class MisfitError(UserError):
    """The data looks like a format and is not quite that. It is raised if no other format fits."""


class NoDataError(UserError):
    """A folder holds nothing that is laid out as a dataset."""
