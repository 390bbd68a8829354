"""Which columns of a table or of some shards hold the labels, and which the splits."""

import collections
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence

from slimtrain import errors
from slimtrain.datasets import naming
from slimtrain.datasets.detect.query import Query
from slimtrain.datasets.spec import (
    CLASSES,
    TAGS,
    Names,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables import table_files
from slimtrain.datasets.tables.columns import (
    Column,
    agree,
    describe,
    get_column,
    is_fraction,
    tick,
    ticked,
)
from slimtrain.errors import UserError

# The first of these decides by itself. The others must agree with each other.
_LABEL_HEADINGS = ("label", "labels", "classid", "class", "classname", "category", "target", "cls")
# By convention these hold an image's size, a box, a fold, a caption or a row's number.
_BOOKKEEPING = re.compile(
    r"width|height|channels|depth|format|colorspace|url|key|index|unnamed\d*|k?fold|filename|path"
    r"|[xy](min|max)|bbox|caption|text|txt|json"
)
# So few different cells may be classes, even if no two rows share one.
_FEW = 8
_MEASURES = ("age", "boneage", "price", "count", "score", "weight", "size", "angle", "distance")
_NAME = "|".join(sorted(split_names.USUAL, key=len, reverse=True))
_MARKS_A_SPLIT = re.compile(rf"(?:is|in|for)?({_NAME})(?:{_NAME})?(?:set|data|split|images?)?")

Reading = list[Column]


def choose(
    columns: Sequence[Column],
    where: str,
    query: Query,
    classes: Collection[str] = (),
    path_labels: Callable[[], Iterable[Sequence[str]]] = tuple,
) -> Reading:
    """Returns the columns that hold the labels, or none.

    Args:
        columns: All but those of the files and the splits. The one after the files comes first.
        where: What an error calls the table.
        query: What the user said.
        classes: The names that `labels.txt` lists.
        path_labels: Gives what the images' paths may say of their classes.

    Raises:
        UserError: Several readings remain, the labels are of another kind, or the column that the
            user named is not there.
    """
    if wanted := query.label_column:
        names = [wanted] if wanted in (one.heading for one in columns) else wanted.split(",")
        found = (get_column(columns, name.strip(), where) for name in names)
        readings = [list({column.number: column for column in found}.values())]
    elif query.targets == CLASSES:
        readings = _class_readings(candidates(columns, query), classes, path_labels)
    else:
        filled = sorted((c for c in candidates(columns, query) if c.values), key=lambda c: c.number)
        readings = _tag_readings(filled) if query.targets == TAGS else _value_readings(filled)
    if len(readings) > 1:
        raise _ambiguity(readings, columns, where, query)
    if readings and query.targets == CLASSES and not set(readings[0][0].values) <= set(classes):
        _check_classes(readings[0], where, query)
    return readings[0] if readings else []


def candidates(columns: Sequence[Column], query: Query) -> list[Column]:
    """Returns the columns with a heading such as `label`, or else all but the bookkeeping."""
    kept = [c for c in columns if not _is_bookkeeping(c.heading) and c.heading != query.group_by]
    named = label_headings(column.heading for column in kept)
    return [column for name in named for column in kept if column.heading == name] or kept


def label_headings(headings: Iterable[str]) -> list[str]:
    """Returns those that say outright that they are of the labels."""
    plain = {naming.folded(heading): heading for heading in reversed(list(headings))}
    if named := [plain[name] for name in _LABEL_HEADINGS if name in plain]:
        return named[:1] if "label" in plain else named
    return [x for x in plain.values() if naming.words(x)[-1:] in (["label"], ["labels"], ["tags"])]


def choose_key(keys: Sequence[str], where: str, query: Query) -> Names:
    """Like `choose`, by the names alone, for formats whose values take long to read."""
    if query.label_column:
        wanted = tuple(query.label_column.split(","))
        for key in (key for key in wanted if key not in keys):
            raise UserError(
                f"{where} has no {key!r}. Set --label_column to one of: {', '.join(keys)}"
            )
        return wanted
    ends = {key: key.rpartition("/")[2] for key in keys}
    others = [key for key in keys if not _is_bookkeeping(ends[key]) and not is_id(ends[key])]
    if len(likely := label_headings(keys) or others) > 1:
        raise UserError(
            f"{where} has several keys that could hold the labels: {', '.join(likely)}. Say which, "
            f"as in --label_column={likely[0]}"
        )
    return tuple(likely)


def spec_names(reading: Reading, columns: Sequence[Column]) -> Names:
    return tuple(column.name_among(columns) for column in reading)


def may_head_splits(heading: str) -> bool:
    is_named = not {"split", "partition", "set", "subset"}.isdisjoint(naming.words(heading))
    return is_named or bool(_MARKS_A_SPLIT.fullmatch(naming.folded(heading)))


def find_splits(columns: Sequence[Column], where: str) -> dict[str, dict[str, Names]]:
    """Returns the `where` of each split, if a column names the splits or marks one of them."""
    for column in (c for c in columns if c.values and not label_headings([c.heading])):
        is_headed = not {"split", "partition"}.isdisjoint(naming.words(column.heading))
        mark = _MARKS_A_SPLIT.fullmatch(naming.folded(column.heading))
        if mark and column.is_yes_or_no and not _is_a_vehicle(column, columns):
            yes = split_names.role(mark[1]) or ""
            no = split_names.TEST if yes == split_names.TRAIN else split_names.TRAIN
            names = {value: yes if tick(value) else no for value in column.values}
        elif _names_splits(column, is_headed):
            spelled = {naming.folded(value): value for value in reversed(column.values)}
            spelled = {x: x if split_names.is_usual(x) else value for x, value in spelled.items()}
            short = {own: name for name, own in split_names.among([*spelled.values()]).items()}
            names = {value: spelled[naming.folded(value)] for value in column.values}
            names = {value: short.get(name, name) for value, name in names.items()}
        elif is_headed and len(column.values) > 1:
            raise UserError(
                f"{column} of {where} has {', '.join(column.values[:3])}, which name no splits. "
                "Write train, val and test there, or call the column `fold` to use every row."
            )
        else:
            continue
        return {
            name: {column.name_among(columns): tuple(x for x in names if names[x] == name)}
            for name in names.values()
        }
    return {}


def without_splits(columns: Sequence[Column], where: str) -> list[Column]:
    taken = {name for conditions in find_splits(columns, where).values() for name in conditions}
    return [column for column in columns if column.name_among(columns) not in taken]


def _is_bookkeeping(heading: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(naming.folded(heading)))


def is_id(heading: str) -> bool:
    return naming.words(heading)[-1:] == ["id"]


def _class_readings(
    columns: Sequence[Column],
    classes: Collection[str],
    path_labels: Callable[[], Iterable[Sequence[str]]],
) -> list[Reading]:
    filled = [column for column in columns if column.values]
    if label_headings(column.heading for column in columns):
        return _distinct([[column] for column in filled or columns])
    filled = [column for column in filled if set(column.values) <= set(classes)] or filled
    # A class and the four numbers of a box, as in Tiny ImageNet.
    if [c.is_numeric for c in filled if not c.heading] == [False, True, True, True, True]:
        return [filled[:1]]

    # Ids, constants and fractions are no classes. But a split may have only one, next to the files.
    varied = [
        c for c in filled if 1 < len(c.values) < max(len(c.cells), _FEW) and not c.has_fractions
    ]
    is_first_constant = bool(varied) and len(filled[0].values) == 1
    likely = [filled[0], *varied] if is_first_constant else varied or filled
    ticks = [column for column in filled if column.is_yes_or_no]
    if len(ticks) > 1 and max(map(len, ticked(ticks))) == 1:
        return _distinct([ticks, *([column] for column in likely if not column.is_yes_or_no)])
    readings = _distinct([[column] for column in likely])
    # The paths confirm the first column, as they do in Oxford's pets.
    is_first = len(readings) > 1 and likely[0] is filled[0] and not likely[0].heading
    return (
        readings[:1]
        if is_first and any(agree(likely[0].cells, x) for x in path_labels())
        else readings
    )


def _distinct(readings: Sequence[Reading]) -> list[Reading]:
    """Columns that sort the rows alike, such as a name and its number, are one reading."""
    cells = [x[0].cells if len(x) == 1 else list(map(str, ticked(x))) for x in readings]
    return list(readings[:1] if all(agree(cells[0], other) for other in cells[1:]) else readings)


def _tag_readings(columns: Sequence[Column]) -> list[Reading]:
    """Returns all the columns of yes and no together, and the others that could hold tags."""
    ticks = [column for column in columns if _is_of_ticks(column)]
    others = [column for column in columns if column not in ticks and not is_id(column.heading)]
    likely = [c for c in others if _holds_tags(c)] or ([] if len(ticks) > 1 else others)
    return [[column] for column in likely] + ([ticks] if ticks else [])


def _is_of_ticks(column: Column) -> bool:
    """One stray word among many ticks is a mistake in its line, which is then named."""
    odd = {value for value in column.values if tick(value) not in (-1, 0, 1)}
    strays = [cell for cell in column.cells if cell in odd]
    is_slip = len(strays) == 1 and len(column.cells) > 4 and not table_files.is_number(strays[0])
    return not strays or (is_slip and len(column.values) > 1)


def _value_readings(columns: Sequence[Column]) -> list[Reading]:
    # One cell that is no number is a mistake in its line, which is then named.
    numeric = [column for column in columns if any(map(table_files.is_number, column.values))]
    likely = [c for c in numeric if len(c.values) > 1 and not is_id(c.heading)] or numeric
    return [[column] for column in likely]


def _ambiguity(
    readings: Sequence[Reading], columns: Sequence[Column], where: str, query: Query
) -> UserError:
    firsts = [reading[0] for reading in readings]
    remark = "" if query.targets == CLASSES else " Several take commas between them."
    are_ticks = sum(all(tick(x) in (-1, 0, 1) for x in column.values) for column in firsts) > 1
    if not remark and all(column.has_fractions for column in firsts):
        remark = " To learn measurements, add --targets=values."
    elif not remark and (are_ticks or set(firsts[0].values) & set(firsts[1].values)):
        remark = " If an image has any number of tags, add --targets=tags."
    flags = (shlex.quote(f"--label_column={','.join(spec_names(x, columns))}") for x in readings)
    lines = [
        f"{flag}  ({describe(reading)}: {', '.join(reading[0].values[:3])[:50]}, ...)"
        for flag, reading in zip(flags, readings, strict=True)
    ]
    return UserError(
        f"{where} has several columns that could hold the labels.{remark} Say which:\n"
        + errors.listing(lines, 10)
    )


def _check_classes(reading: Reading, where: str, query: Query) -> None:
    """Refuses tags and measurements, of which a classifier would make nonsense."""
    column, *others = reading
    if not others and not column.is_numeric and _holds_tags(column):
        raise UserError(
            f"{where} has any number of tags for an image, in {column}, and a classifier learns "
            "one class. For multi-label training, add --targets=tags. Else name a column of "
            "classes in --label_column."
        )
    is_measure = naming.folded(column.heading) in _MEASURES and len(column.values) > 2
    # One stray fraction is a mistake in its line, which is then named.
    is_measure = (is_measure and not query.label_column) or sum(map(is_fraction, column.values)) > 1
    if is_measure and column.is_numeric and not query.numbers_are_names:
        raise UserError(
            f"{where} has a measurement for each image in {column}, such as {column.values[-1]}, "
            "and a classifier learns classes. For regression, add --targets=values. Else name a "
            "column of classes in --label_column, or make each number a class with "
            "--numbers_are_names."
        )


def _is_a_vehicle(column: Column, columns: Sequence[Column]) -> bool:
    """Beside `bus` and `car`, a column `train` that few rows tick is a class or a tag."""
    is_rare = 2 * sum(tick(cell) == 1 for cell in column.cells) <= len(column.cells)
    has_company = any(other.is_yes_or_no for other in columns if other is not column)
    return column.heading.lower() == "train" and is_rare and has_company


def _names_splits(column: Column, is_headed: bool) -> bool:
    if len(column.values) > 2 * len(split_names.SPELLINGS):
        return False
    roles = set(map(split_names.role, column.values))
    if is_headed:
        return roles != {None}
    return None not in roles and (len(roles) > 1 or all(map(split_names.is_usual, column.values)))


def _holds_tags(column: Column) -> bool:
    """Whether the cells are sets of a few words, and not names such as `dog` and `hot dog`."""
    values = column.values
    if all(value.startswith("[") and value.endswith("]") for value in values):
        return True
    for separator in "|;, ":
        sets = {frozenset(part.strip() for part in value.split(separator)) for value in values}
        several = [one for one in sets if len(one) > 1]
        if not several:
            continue
        uses = collections.Counter(part for one in sets for part in one)
        is_said = separator in "|;" or naming.folded(column.heading) in ("tags", "genres")
        of_singles = sum(all(frozenset([part]) in sets for part in one) for one in several)
        extended = sum(any(one - {part} in sets for part in one) for one in several)
        if (
            (is_said and max(uses.values()) > 1)
            or 2 * of_singles >= len(several)
            or (len(sets) > len(uses) and 2 * extended >= len(several))
        ):
            return True
    return False
