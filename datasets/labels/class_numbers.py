"""Numbers the classes, once for all the splits of a dataset, from labels as they are written."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from slimtrain import errors, limits
from slimtrain.console import log
from slimtrain.datasets.labels.label_file import ClassList
from slimtrain.datasets.naming import composed
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables import table_files
from slimtrain.errors import UserError

# The different labels of each split.
Written = Mapping[str | None, Iterable[str]]
# From a label to the place of an example that has it.
Locate = Callable[[str], str]

_UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\u200b]")


@dataclasses.dataclass(frozen=True)
class Numbering:
    """The number of each label as it is written, the number of classes, and their names."""

    numbers: Mapping[str, int]
    count: int
    names: list[str] | None = None

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        return np.fromiter(map(self.numbers.__getitem__, labels), np.int64, len(labels))


def number_folders(written: Written, listed: ClassList | None) -> Numbering:
    """Numbers the names of folders: as a `labels.txt` that has them all does, else in order."""
    names = listed.in_order() if listed and listed.is_binding and listed.is_numbered else []
    spelled = _spellings(written, names)
    if absent := sorted(set(spelled.values()) - set(map(composed, names))):
        if listed and listed.is_binding:
            log.info(
                "Numbering the folders in name order: labels.txt gives %r no label.", absent[0]
            )
        names = sorted(set(spelled.values()))
    return _by_name(spelled, names)


def number_labels(
    written: Written,
    listed: ClassList | None,
    locate: Locate,
    *,
    are_names: bool = False,
    order: Sequence[str] | None = None,
    may_start_at_one: bool = False,
) -> Numbering:
    """Numbers labels that are all names, or all numbers.

    Args:
        written: The different labels of each split.
        listed: The file that names the classes, if there is one.
        locate: Tells where a label is, for an error.
        are_names: Takes numbers for names.
        order: The classes in the data's own order, if it has one.
        may_start_at_one: Leaves out a class 0 that has neither a name nor an example.

    Raises:
        UserError: A label is missing or is none of those listed, or the labels are of both kinds.
    """
    labels = list(dict.fromkeys(label for split in written.values() for label in split))
    known = set(map(composed, listed.names.values())) if listed else set()
    for label in (one for one in labels if table_files.is_missing(one) and one not in known):
        cure = f" If {label} is a class, list the classes in labels.txt." if label.isalpha() else ""
        raise UserError(f"{locate(label)}: it has no label. Give it one, or remove it.{cure}")
    kinds = {table_files.is_number(label): label for label in reversed(labels)}
    # Beside `0:2019` and `1:2020`, the label 2019 can only be a name.
    are_listed = bool(listed) and known.issuperset(labels)
    if listed and listed.is_numbered:
        are_listed &= not {str(number) for number in listed.names}.issuperset(labels)
    if False not in kinds and not (are_names or are_listed or order):
        return _by_number({x: _whole(x, locate) for x in labels}, listed, may_start_at_one)
    binding = listed.in_order() if listed and listed.is_binding else []
    if len(kinds) > 1 and not (are_names or binding or order):
        raise UserError(
            f"the labels mix numbers and names: {locate(kinds[True])}, and {locate(kinds[False])}. "
            "Use one kind. If all are names, add --numbers_are_names."
        )
    spelled = _spellings(written, binding, by_list=True)
    _refuse_lookalikes(set(spelled.values()) - known, spelled.values())
    names = binding or _in_order(set(spelled.values()), order or ())
    for label in (label for label in labels if binding and spelled[label] not in known):
        raise UserError(
            f"{locate(label)}: {label!r} is none of the classes of labels.txt. "
            f"The nearest: {', '.join(errors.nearest(label, names))}"
        )
    return _by_name(spelled, names)


def likeness(name: str) -> str:
    """Returns what is the same for all the spellings of one class."""
    name = unicodedata.normalize("NFKC", _UNSEEN.sub("", name)).casefold().strip()
    # In a short name or beside a digit, a sign means something: the grade A-, or version 1.1.
    is_short = sum(map(str.isalpha, name)) < 3
    return name if is_short else re.sub(r"[\s_]|(?<!\d)[.*'\"-]", "", name)


def _spellings(written: Written, listed: Sequence[str], by_list: bool = False) -> dict[str, str]:
    """Returns each label's class. Spellings that share no split, as `red` and `Red`, are one.

    It is spelled as in the training split, or with `by_list` as in `listed`.
    """
    known = set(map(composed, listed))
    first = split_names.find_by_role(split_names.TRAIN, written)
    splits = [list(written[split]) for split in sorted(written, key=lambda split: split != first)]
    uses = collections.Counter(map(likeness, known))
    usual = {likeness(name): name for name in known if uses[likeness(name)] == 1} if by_list else {}
    apart: set[str] = set()
    for labels in splits:
        names = list(dict.fromkeys(map(composed, labels)))
        uses = collections.Counter(map(likeness, names))
        apart |= {alike for alike, count in uses.items() if count > 1}
        usual = {likeness(name): name for name in names} | usual
    spelled = {}
    for label in (label for labels in splits for label in labels):
        name = composed(label)
        spelled[label] = name if name in known or likeness(name) in apart else usual[likeness(name)]
    for label in (label for label, name in spelled.items() if name != composed(label)):
        log.info("Taking %r and %r for one class.", spelled[label], label)
    return spelled


def _refuse_lookalikes(unlisted: set[str], names: Iterable[str]) -> None:
    first: dict[str, str] = {}
    for name in sorted(set(names)):
        # A letter on its own is another in another case, as in `a` and `A`.
        letters = "".join(re.findall(r"(?<![^\W_])[^\W\d_](?![^\W_])", name))
        other = first.setdefault(likeness(name) + letters, name)
        if other != name and {other, name} <= unlisted:
            raise UserError(
                f"{other!r} and {name!r} would be two classes. Spell them alike, or list both in "
                "labels.txt."
            )


def _in_order(names: set[str], order: Sequence[str]) -> list[str]:
    first = list(dict.fromkeys(map(composed, order)))
    rest = sorted(names.difference(first))
    return first + (sorted(rest, key=_value) if all(map(table_files.is_number, rest)) else rest)


def _by_name(spelled: Mapping[str, str], names: list[str]) -> Numbering:
    numbers = {composed(name): number for number, name in enumerate(names)}
    uses = collections.Counter(map(composed, names))
    for name in (name for name in spelled.values() if uses[name] > 1):
        raise UserError(f"two classes are called {name!r}. Give each a name of its own.")
    return Numbering({label: numbers[name] for label, name in spelled.items()}, len(names), names)


def _value(label: str) -> float:
    return float(label.replace(",", "."))


def _whole(label: str, locate: Locate) -> int:
    value = _value(label)
    # 1.000 is a thousand in some countries.
    if value.is_integer() and label[-4:] not in (".000", ",000") and 0 <= value < limits.CLASSES:
        return int(value)
    limit = f" The limit is {limits.CLASSES:,} classes." if value >= limits.CLASSES else ""
    raise UserError(
        f"{locate(label)}: the label {label} is no whole number that counts the classes from "
        f"0.{limit} Correct it. If such numbers are names, add --numbers_are_names. If they are "
        "measurements, add --targets=values."
    )


def _by_number(
    numbers: Mapping[str, int], listed: ClassList | None, may_start_at_one: bool
) -> Numbering:
    used = set(numbers.values())
    may_start_at_one |= bool(listed and not listed.is_numbered)
    listed = listed and listed.fitted_to(used)
    present = used | set(listed.names if listed else ())
    if may_start_at_one and present == set(range(1, len(present) + 1)):
        names = (listed or ClassList("", {len(present): str(len(present))})).in_order()[1:]
        return Numbering({label: n - 1 for label, n in numbers.items()}, len(names), names)
    if listed:
        log.info("Class names: %s.", listed.path)
        return Numbering(numbers, len(listed.in_order()), listed.in_order())
    return Numbering(numbers, max(used) + 1)
