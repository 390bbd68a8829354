"""The state file, which names a folder's latest checkpoint and those before it."""

import dataclasses
import re

from google.protobuf import text_format

from slimtrain.checkpoints import file_layout
from slimtrain.errors import UserError
from slimtrain.internals import CheckpointState
from slimtrain.storage import files

FILENAME = "checkpoint"

_LARGEST = 16 << 20
# TensorFlow's message has no field for these and refuses unknown ones, but it skips comments.
_KEPT = "# kept for good: "
_OURS = "# written by slimtrain\n"


@dataclasses.dataclass
class State:
    """What a state file says.

    Attributes:
        latest: The path of the latest checkpoint, as written.
        recent: When slimtrain saved each checkpoint that it will one day prune, oldest first.
        kept: The checkpoints that `keep_checkpoint_every_n_hours` spared.
        last_kept_at: When the last of those was saved.
    """

    latest: str = ""
    recent: dict[str, float] = dataclasses.field(default_factory=dict)
    kept: list[str] = dataclasses.field(default_factory=list)
    last_kept_at: float = 0.0

    def __str__(self) -> str:
        message = CheckpointState(
            model_checkpoint_path=self.latest,
            all_model_checkpoint_paths=list(self.recent),
            all_model_checkpoint_timestamps=list(self.recent.values()),
            last_preserved_timestamp=self.last_kept_at,
        )
        comments = [*(f"{_KEPT}{name}\n" for name in self.kept), _OURS]
        return text_format.MessageToString(message) + "".join(comments)


def read(path: str) -> State | None:
    """Returns None if the file is absent or is no state file."""
    if not file_layout.is_file(path) or file_layout.size_of(path) > _LARGEST:
        return None
    try:
        text = files.read_text(path)
        message = text_format.Parse(text, CheckpointState())
    except (UserError, text_format.ParseError):
        return None
    if not message.model_checkpoint_path:
        return None
    names = map(file_name, message.all_model_checkpoint_paths)
    # Release 0.1.0 left no comment. TensorFlow either lists no times, or sets this one too.
    is_ours = _OURS in text or not message.last_preserved_timestamp
    times = message.all_model_checkpoint_timestamps if is_ours else ()
    return State(
        latest=message.model_checkpoint_path,
        recent=dict(zip(names, times, strict=False)),
        kept=re.findall(f"^{_KEPT}(.+)$", text, re.MULTILINE),
        last_kept_at=message.last_preserved_timestamp,
    )


def file_name(path: str) -> str:
    """Returns the last part of a path that may have been written on Windows."""
    return re.split(r"[/\\]", path)[-1]
