"""Flags are declared once, as the fields of frozen dataclasses.

A group of flags is a subclass of `Options`, whose docstring heads it in `--help`. A program's
options inherit from its groups. A field that is not made by `flag` is no flag: only another
program's flag of that name, or a layer of a `Draft`, can set it.
"""

import dataclasses
import enum
import functools
import json
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from slimtrain.errors import UserError
from slimtrain.flags.converters import CONVERTERS, joined, split

# From a program's options to the words that end "has no effect ...", or to None if it has one.
Idle = Callable[[Any], str | None]
G = TypeVar("G", bound="Options")


class Layer(enum.Enum):
    """Where a value comes from, in order of precedence: the first to state one wins."""

    COMMAND = "the command"
    CONFIG = "--config"
    RUN = "run.yaml"
    FORK = "the fork"
    CHECKPOINT = "the checkpoint"
    DATA = "the data"
    PRESET = "the preset"
    DERIVED = "derived"
    DEFAULT = "default"

    @property
    def is_users(self) -> bool:
        return self in (Layer.COMMAND, Layer.CONFIG)


@dataclasses.dataclass(frozen=True)
class Rules:
    """What `flag` takes besides the default."""

    help: str
    at_least: float | None = None
    at_most: float | None = None
    choices: Collection[str] = ()
    from_files: bool = True
    repeated: bool = False
    name: str | None = None
    automatic: bool = False
    is_path: bool = False
    pairs: str | None = None
    idle: Idle | None = None
    refused: Idle | None = None


def flag(default: Any, help: str, **rules: Any) -> Any:
    """Declares a field as a flag of the field's type: bool, int, float, str, a tuple or a dict.

    A tuple is given with commas between its items. A `tuple[int, int]` takes one number for both.

    Args:
        default: The value when nothing else gives one.
        help: What `--help` says.
        **rules: Any of these.
            `at_least`, `at_most`, `choices`: The values that are allowed.
            `from_files`: False keeps it out of `--config` and `run.yaml`.
            `repeated`: A tuple may also be given one item at a time.
            `name`: The flag's name, if it is not the field's.
            `automatic`: The field is None until the flag is set, and `default` is only shown.
            `is_path`: A run records it as an absolute path.
            `pairs`: Text that may be given as a list, or as a mapping with this sign in its pairs.
            `idle`: A function from the options to words such as "without --x" when the flag has
            no effect, and else to None. A user who sets it then is warned.
            `refused`: The same, but that is an error.
    """
    return _field(default, Rules(help, **rules))


def redefault(group: type["Options"], field: str, default: Any, **rules: Any) -> Any:
    """Declares a field of `group` again with another default, and any `rules` that change."""
    return _field(default, dataclasses.replace(group.declarations()[field].rules, **rules))


def _field(default: Any, rules: Rules) -> Any:
    metadata = {"rules": rules, "default": default}
    return dataclasses.field(default=None if rules.automatic else default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Declaration:
    """One flag of a program, and absl's parser for it. It also parses values from YAML.

    Attributes:
        field: Its name in the code.
        key: Its name in files and in Python calls.
        spelling: Its name in the program's original. A user may give either.
        items: The arguments of a tuple's type.
    """

    field: str
    key: str
    spelling: str
    kind: type
    optional: bool
    default: Any
    rules: Rules
    group: type["Options"]
    items: tuple[Any, ...] = ()

    syntactic_help = ""

    def flag_type(self) -> str:
        return {bool: "bool", int: "int", float: "float"}.get(self.kind, "string")

    def parse(self, argument: Any) -> Any:
        if argument is None or (self.optional and argument in self._ways_to_unset):
            if not self.optional:
                raise ValueError("it needs a value")
            return None
        if self.rules.pairs:
            argument = joined(argument, self.rules.pairs)
        if self.kind is not tuple:
            return self._checked(CONVERTERS[self.kind](argument))
        values = tuple(self._checked(CONVERTERS[self.items[0]](x)) for x in split(argument))
        if not self.is_pair:
            return values
        if len(values) not in (1, 2):
            raise ValueError("give a height and a width")
        return values[0], values[-1]

    @property
    def is_pair(self) -> bool:
        return bool(self.items) and ... not in self.items

    @property
    def unset(self) -> Any:
        """The field's value when nothing sets the flag."""
        return None if self.rules.automatic else self.default

    def _checked(self, value: Any) -> Any:
        rules = self.rules
        if rules.choices and value not in rules.choices:
            raise ValueError(f"give one of {', '.join(rules.choices)}")
        if rules.at_least is not None and value < rules.at_least:
            raise ValueError(f"give at least {rules.at_least:.10g}")
        if rules.at_most is not None and value > rules.at_most:
            raise ValueError(f"give at most {rules.at_most:.10g}")
        return value

    @property
    def _ways_to_unset(self) -> tuple[str, ...]:
        return ("", "none", "None") if self.kind in (int, float) else ("",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The base of every group of flags.

    Attributes:
        origins: The layer that each field has its value from, unless that is the default.
    """

    origins: Mapping[str, Layer] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )
    # From a field to the name that this program's original had for it.
    spellings: ClassVar[Mapping[str, str]] = {}

    @classmethod
    @functools.cache
    def declarations(cls) -> Mapping[str, Declaration]:
        """Returns the flags, by field."""
        return {declaration.field: declaration for declaration in _declarations(cls)}

    @classmethod
    def spelling(cls, field: str) -> str:
        """Returns a field's flag as this program's users know it."""
        declaration = cls.declarations().get(field)
        return f"--{declaration.spelling if declaration else field}"

    @classmethod
    def by_field(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Returns those of a file's values that this program has a flag for, by field."""
        return {d.field: values[d.key] for d in cls.declarations().values() if d.key in values}

    @classmethod
    def admissible(cls, stated: Mapping[str, Any], offered: dict[str, Any]) -> dict[str, Any]:
        """Returns what a later layer offers, less the values that clash with those `stated`."""
        return offered

    def check(self) -> None:
        """Raises `UserError` for flags that cannot go together."""

    def values(self) -> dict[str, Any]:
        """Returns the flags as a file holds them. An automatic flag that is unset is left out."""
        return {
            d.key: as_written(value)
            for d in self.declarations().values()
            if d.rules.from_files
            if (value := getattr(self, d.field)) is not None or not d.rules.automatic
        }

    def pick(self, fields: Iterable[str]) -> dict[str, Any]:
        """Returns the values of some fields, by name."""
        return {field: getattr(self, field) for field in fields}

    def view(self, group: type[G]) -> G:
        """Returns these options as a group of flags, with its defaults for those that they lack."""
        own = {field.name for field in dataclasses.fields(self)}
        return group(**self.pick(f.name for f in dataclasses.fields(group) if f.name in own))

    def is_users(self, field: str) -> bool:
        """Whether the user has set a flag, on the command line or in `--config`."""
        return self.origins.get(field, Layer.DEFAULT).is_users

    def refuse(self, fields: Iterable[str], situation: str) -> None:
        """Raises `UserError` if the user has set one of the flags, which would have no effect."""
        for field in fields:
            if self.is_users(field):
                raise UserError(f"{self.spelling(field)} has no effect {situation}. Leave it out.")


def as_written(value: Any) -> Any:
    """Returns a tuple as it is written in a flag, and anything else as it is."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else value


def as_typed(value: Any) -> str:
    """Returns the text that gives a flag this value on a command line."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={json.dumps(item)}" for name, item in value.items())
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(as_written(value))


def _declarations(options: type[Options]) -> Iterator[Declaration]:
    hints = typing.get_type_hints(options)
    for field in dataclasses.fields(options):
        if not (rules := field.metadata.get("rules")):
            continue
        hint = hints[field.name]
        kinds = typing.get_args(hint) if isinstance(hint, types.UnionType) else (hint,)
        kind = typing.get_origin(kinds[0]) or kinds[0]
        owners = [c for c in options.__mro__ if field.name in vars(c).get("__annotations__", ())]
        key = rules.name or field.name
        yield Declaration(
            field.name,
            key,
            options.spellings.get(field.name, key),
            kind,
            type(None) in kinds,
            field.metadata["default"],
            rules,
            owners[-1],
            typing.get_args(kinds[0]) if kind is tuple else (),
        )
