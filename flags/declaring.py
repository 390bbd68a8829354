"""Flags are declared once, as the fields of frozen dataclasses.

A group of flags is a subclass of `Options`, whose docstring heads it in `--help`. A program's
options inherit from its groups.
"""

import dataclasses
import math
import types
import typing
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar, Self

import yaml
from absl import flags

from slimtrain import errors
from slimtrain.errors import UserError


def flag(
    default: Any,
    help: str,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    choices: Collection[str] = (),
    from_files: bool = True,
    repeated: bool = False,
) -> Any:
    """Declares a flag. Its type is the field's: bool, int, float, str, a tuple of those or a dict.

    A tuple is given with commas between its items, or if `repeated` also one item at a time. A
    `tuple[int, int]` takes one number for both.
    """
    rules = Rules(help, at_least, at_most, tuple(choices), from_files, repeated)
    return dataclasses.field(default=default, metadata={"rules": rules})


def redefault(group: type["Options"], name: str, default: Any) -> Any:
    """Declares a group's flag again, with another default."""
    (field,) = (field for field in dataclasses.fields(group) if field.name == name)
    return dataclasses.field(default=default, metadata=field.metadata)


@dataclasses.dataclass(frozen=True)
class Rules:
    help: str
    at_least: float | None
    at_most: float | None
    choices: tuple[str, ...]
    from_files: bool
    repeated: bool


@dataclasses.dataclass(frozen=True)
class Declaration:
    """One flag of a program, and absl's parser for it. It also parses values read from YAML."""

    name: str
    kind: type
    optional: bool
    default: Any
    rules: Rules
    group: type["Options"]
    # The arguments of a tuple's type.
    items: tuple[Any, ...] = ()

    syntactic_help = ""

    def flag_type(self) -> str:
        return {bool: "bool", int: "int", float: "float"}.get(self.kind, "string")

    def parse(self, argument: Any) -> Any:
        if argument is None or (self.optional and argument in self._ways_to_unset):
            if not self.optional:
                raise ValueError("it needs a value")
            return None
        if self.kind is not tuple:
            return self._checked(_CONVERTERS[self.kind](argument))
        values = tuple(self._checked(_CONVERTERS[self.items[0]](x)) for x in _split(argument))
        if not self.is_pair:
            return values
        if len(values) not in (1, 2):
            raise ValueError("give a height and a width")
        return values[0], values[-1]

    @property
    def is_pair(self) -> bool:
        return bool(self.items) and ... not in self.items

    def _checked(self, value: Any) -> Any:
        rules = self.rules
        if rules.choices and value not in rules.choices:
            raise ValueError(f"give one of {', '.join(rules.choices)}")
        if rules.at_least is not None and value < rules.at_least:
            raise ValueError(f"give at least {rules.at_least:g}")
        if rules.at_most is not None and value > rules.at_most:
            raise ValueError(f"give at most {rules.at_most:g}")
        return value

    @property
    def _ways_to_unset(self) -> tuple[str, ...]:
        return ("", "none", "None") if self.kind in (int, float) else ("",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The base of every group of flags.

    Attributes:
        given: The flags that the user set, on the command line or in `--config`.
    """

    given: frozenset[str] = frozenset()
    # From a field to the name that this program's original had for it. Both names are accepted.
    spellings: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        return {declaration.name: declaration for declaration in _declarations(cls)}

    def values(self) -> dict[str, Any]:
        """Returns every flag that a file may hold, in the form in which it holds it."""
        names = [name for name, d in self.declarations().items() if d.rules.from_files]
        return {name: as_written(getattr(self, name)) for name in names}

    @classmethod
    def spelling(cls, name: str) -> str:
        """Returns a field's flag as this program's users know it."""
        return f"--{cls.spellings.get(name, name)}"

    def recorded(self, *only_if_given: str) -> dict[str, Any]:
        """Returns `values()` for a run's record. Written out, a default counts as the user's word,
        so the flags that are otherwise left to detection go in only if they were given."""
        unset = set(only_if_given) - self.given
        return {name: value for name, value in self.values().items() if name not in unset}

    def stated(self, name: str) -> Any:
        """Returns a flag's value if the user set it, and else None."""
        return getattr(self, name) if name in self.given else None

    def falling_back_on(self, values: Mapping[str, Any], origin: str) -> Self:
        """Returns these options with those of `values` that the user did not set already."""
        declarations, parsed = self.declarations(), {}
        fields = {other: name for name, other in self.spellings.items()}
        for key, value in values.items():
            if (name := fields.get(key, key)) not in declarations:
                raise errors.unknown(f"flag in {origin}:", str(name), declarations)
            if not declarations[name].rules.from_files:
                raise UserError(f"{origin} sets {name}, which only the command line may. Move it.")
            try:
                parsed[name] = declarations[name].parse(value)
            except ValueError as error:
                raise UserError(f"{origin} sets {key} to {value!r}: {error}.") from error
        taken = {name: value for name, value in parsed.items() if name not in self.given}
        return dataclasses.replace(self, **taken, given=self.given.union(taken))


def as_written(value: Any) -> Any:
    """Returns a tuple as it is written in a flag, and anything else as it is."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else value


def _declarations(options: type[Options]) -> Iterator[Declaration]:
    hints = typing.get_type_hints(options)
    for field in dataclasses.fields(options):
        if "rules" not in field.metadata:
            continue
        hint = hints[field.name]
        kinds = typing.get_args(hint) if isinstance(hint, types.UnionType) else (hint,)
        kind = typing.get_origin(kinds[0]) or kinds[0]
        owners = [c for c in options.__mro__ if field.name in vars(c).get("__annotations__", ())]
        optional = type(None) in kinds
        items = typing.get_args(kinds[0]) if kind is tuple else ()
        yield Declaration(
            field.name, kind, optional, field.default, field.metadata["rules"], owners[-1], items
        )


def _boolean(value: Any) -> bool:
    try:
        return flags.BooleanParser().parse(value)
    except (TypeError, ValueError):
        raise ValueError("give true or false") from None


def _integer(value: Any) -> int:
    try:
        number = flags.IntegerParser().parse(value)
    except (TypeError, ValueError):
        raise ValueError("give a whole number") from None
    if abs(number) >= 2**63:
        raise ValueError("give a number that fits 64 bits")
    return number


def _number(value: Any) -> float:
    try:
        if math.isfinite(number := flags.FloatParser().parse(value)):
            return float(number)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError("give a number, with a point for the decimals")


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("give text, in quotes if it looks like something else")
    return value


def _split(value: Any) -> list[Any]:
    items = value.split(",") if isinstance(value, str) else value
    items = items if isinstance(items, list | tuple) else [items]
    return [item.strip() if isinstance(item, str) else item for item in items]


def _mapping(value: Any) -> dict[str, Any]:
    """Takes `a=1,b=[2,3]`, or a mapping from YAML."""
    if isinstance(value, str):
        try:
            value = yaml.safe_load("{" + value.strip("{}").replace("=", ": ") + "}")
        except (yaml.YAMLError, ValueError, RecursionError):
            value = None
    if not isinstance(value, dict):
        raise ValueError("give name=value pairs, with commas between them")
    return {str(name): _as_number(item) for name, item in value.items()}


def _as_number(value: Any) -> Any:
    """YAML 1.1 takes 1e-3 for text."""
    try:
        return _number(value) if isinstance(value, str) else value
    except ValueError:
        return value


_CONVERTERS: dict[type, Any] = {
    bool: _boolean,
    int: _integer,
    float: _number,
    str: _text,
    dict: _mapping,
}
