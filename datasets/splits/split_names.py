"""The names of splits, in all their usual spellings, and the role that each gives a split."""

from collections.abc import Collection, Iterable, Sequence

from slimtrain.datasets import naming
from slimtrain.datasets.listing import Folder

TRAIN, VALIDATION, TEST = "train", "validation", "test"
HELD_OUT = VALIDATION, TEST
# Where data has several of one role, the first is taken.
SPELLINGS = {
    TRAIN: ("train", "training", "trainval"),
    VALIDATION: ("validation", "val", "valid", "validate", "dev", "eval", "evaluation"),
    TEST: ("test", "testing", "holdout"),
}
# Whoever asks for one of these means any split of its role. `dev` and `trainval` mean only that.
GENERAL = ("train", "training", "validation", "val", "valid", "test", "testing")
_ROLES = {spelling: role for role, spellings in SPELLINGS.items() for spelling in spellings}
USUAL = tuple(_ROLES)


def is_usual(name: str) -> bool:
    """Whether a name is that of a split and nothing more."""
    return name.lower() in _ROLES


def within(name: str | None) -> str | None:
    """Returns the usual name in one such as `seg_train` or `TestImages`, if there is just one."""
    if not name or is_usual(name):
        return name or None
    found = list(dict.fromkeys(word for word in naming.words(name) if word in _ROLES))
    if [_ROLES[word] for word in found] == [TRAIN, VALIDATION]:
        return "trainval"
    return found[0] if len(found) == 1 else None


def role(name: str | None) -> str | None:
    """Returns `TRAIN`, `VALIDATION` or `TEST`, or None for a name that tells none."""
    return _ROLES.get((within(name) or "").lower())


def find_by_role(wanted: str | None, names: Iterable[str | None]) -> str | None:
    """Returns the likeliest of the splits that have a role."""
    return next(iter(likeliest(wanted, names)), None)


def likeliest(wanted: str | None, names: Iterable[str | None]) -> list[str]:
    """Returns the likeliest of the splits that have a role, and those that are as likely."""

    def rank(name: str) -> tuple[int, ...]:
        # Cityscapes has each split with fine masks and with coarse ones.
        place = SPELLINGS[wanted or TRAIN].index((within(name) or "").lower())
        return not is_usual(name), place, not name.endswith("_fine")

    ranks = {name: rank(name) for name in names if name and wanted and role(name) == wanted}
    return [name for name, own in ranks.items() if own == min(ranks.values())]


def as_spelled_in(names: Iterable[str | None], name: str | None) -> str | None:
    """Returns the one of some names that differs from `name` only in its case, or else `name`."""
    return next((other for other in names if str(other).lower() == str(name).lower()), name)


def among(names: Sequence[str], named: Collection[str] = ()) -> dict[str, str]:
    """Returns those of some sibling folders that are splits, by the name of the split.

    A name such as `test_set` counts only in the company of its like: `test_tube` is a class.
    """
    found = {name: name for name in names if is_usual(name) or name in named}
    likely = [name for name in names if role(name)]
    has_company = len(set(map(role, likely))) > 1 and 2 * len(likely) >= len(names)
    for name in (name for name in likely if has_company and name not in found.values()):
        short = within(name) or name
        is_alone = [(within(other) or "").lower() for other in likely].count(short.lower()) == 1
        found[short if is_alone else name] = name
    return found


def leading(splits: Collection[str | None]) -> str | None:
    """Returns the split that shows how to read all: the one for training, if there is one."""
    return find_by_role(TRAIN, splits) or next(iter(splits))


def folders_in(root: Folder, named: Collection[str]) -> dict[str | None, Folder]:
    """Returns the folder of each split, or for data without splits the folder itself."""
    inner = root.image_folders
    return {split: inner[name] for split, name in among(list(inner), named).items()} or {None: root}
