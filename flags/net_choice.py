"""What the flags of any task say of its net. The verbs read them through `options.view`."""

import dataclasses
from typing import Any

from slimtrain.flags.declaring import Options


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetChoice(Options):
    """Each field is the flag of that name, or unset for a task that has no such flag."""

    model_name: str | None = None
    model_variant: str | None = None
    preprocessing_name: str | None = None
    image_size: int | tuple[int, int] | None = None
    image_width: int | None = None
    crop_size: tuple[int, int] | None = None
    labels_offset: int = 0
    pretrained: bool = False
    preset: str | None = None
    net_fn: str | None = None
    slim_dir: str | None = None
    fork_flags: dict[str, Any] | None = None
    graph: str | None = None

    @property
    def name(self) -> str | None:
        """The net of a classifier, or the backbone of a segmenter."""
        return self.model_name or self.model_variant
