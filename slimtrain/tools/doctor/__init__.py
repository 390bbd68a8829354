"""`slimtrain doctor`: checks a machine's devices, storage and speed."""

from typing import NamedTuple


class Finding(NamedTuple):
    """One line of the report. `is_sound` is whether a check passed, or None for a plain fact."""

    subject: str
    text: str
    is_sound: bool | None = None

    def __str__(self) -> str:
        status = {None: "", True: "ok", False: "FAULT"}[self.is_sound]
        return f"{status:<6}{self.subject:<11}{self.text}".replace("\n", "\n" + " " * 17)
