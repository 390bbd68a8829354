"""What reading a spec gives for each split."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from slimtrain.datasets.readers.store import Store
from slimtrain.datasets.segmentation.label_map import LabelMap
from slimtrain.datasets.source import Source


@dataclasses.dataclass(frozen=True)
class MaskFiles:
    """Images with their masks, which are not checked yet.

    Attributes:
        label_map: The format's own table, which the user's replaces.
        class_names: The names of the labels that this table gives.
        ignore_label: The one that the data itself states.
        ignored_value: A value in the masks that stands for the label to ignore, whichever that is.
        no_masks: Why the store has no masks, if there is more to say than that.
    """

    store: Store
    label_map: LabelMap | None = None
    class_names: Mapping[int, str] | None = None
    ignore_label: int | None = None
    ignored_value: int | None = None
    no_masks: str | None = None


@dataclasses.dataclass(frozen=True)
class Split:
    """One split, whose examples are read when it is opened.

    Attributes:
        description: Says which files and columns it is read from.
        open: Reads it: as `MaskFiles` if the targets are masks. That may take long, or raise.
        is_labelled: Whether it has labels or masks.
        files: The loose images and masks that it accounts for.
        left_out: Loose images that it passes over, by the reason, as in "in no class folder".
        notes: What else the user should know of how it is read.
    """

    description: str
    open: Callable[[], Source | MaskFiles]
    is_labelled: bool = True
    files: Sequence[str] = ()
    left_out: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    notes: Sequence[str] = ()


Splits = dict[str | None, Split]
