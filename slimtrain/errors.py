"""The error for a user's mistake, and the pieces that its messages share."""

import difflib
import re
from collections.abc import Iterable, Sequence

__all__ = ["UserError"]

_STAGES = ("train", "eval", "export", "inference", "test", "val", "vis")
# So many names can all be shown.
_FEW = 12


class UserError(ValueError):
    """A fault in the flags, the data or the files. The message names the cause and the cure.

    Programs print it without a traceback, and exit with its `status`.
    """

    status = 1


class AbsentTaskError(UserError):
    """Another task of the cluster is lost or has not come, so starting again may be the cure."""

    # EX_TEMPFAIL in sysexits.h.
    status = 75


class DamagedFileError(UserError):
    """A file is cut off, corrupt or of another format, so that a fresh copy might be the cure."""


def nearest(name: str, candidates: Iterable[str], count: int = 3) -> list[str]:
    """Returns the candidates most like `name`, best first."""
    return difflib.get_close_matches(name, list(candidates), n=count, cutoff=0.0)


def meant(name: str, candidates: Iterable[str], cutoff: float = 0.6) -> list[str]:
    """Returns the few candidates that a wrong name may stand for, best first, or none.

    One may be the same for another stage, as `eval_image_size` is for `train_image_size`. Or it is
    spelt alike, at least to `cutoff` out of 1, or the name is short for it, as `lr` is.
    """
    words, typed = {other: _words(other) for other in candidates}, _words(name)
    core = [word for word in typed if word not in _STAGES]
    if staged := [c for c, own in words.items() if [w for w in own if w not in _STAGES] == core]:
        return nearest(name, staged)
    likeness = {c: difflib.SequenceMatcher(None, c.lower(), name.lower()) for c in words}
    alike = [c for c, x in likeness.items() if x.quick_ratio() >= cutoff and x.ratio() >= cutoff]
    longer = [
        other
        for other, own in words.items()
        if {*typed} <= {*own} or (own[1:] and name == "".join(word[0] for word in own))
    ]
    return nearest(name, longer or alike)


def unknown(kind: str, name: str, candidates: Iterable[str], cure: str = "") -> UserError:
    """Returns the error for a name that is none of the candidates, with a hint if one is near."""
    names = sorted(candidates)
    if likely := meant(name, names):
        hint = f" The nearest: {', '.join(likely)}"
    else:
        hint = f" The choices: {', '.join(names)}" if 0 < len(names) <= _FEW and not cure else ""
    return UserError(f"unknown {kind} {name!r}.{hint}{'.' if hint and cure else ''} {cure}".strip())


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower()) or [name]


def listing(lines: Sequence[str], limit: int = 5) -> str:
    """Returns the first few lines, indented, and the number of the rest."""
    shown = list(lines[:limit])
    if len(lines) > limit:
        shown.append(f"... and {len(lines) - limit} more")
    return "\n".join(f"  {line}" for line in shown)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Returns "1 variable" or "2 variables"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
