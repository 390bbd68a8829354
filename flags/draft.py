"""Merges options from the command line, files, the checkpoint, the data and defaults."""

import copy
import dataclasses
import os
from collections.abc import Collection, Mapping
from typing import Any, Generic, Self, TypeVar

from slimtrain import errors
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags import run_flags
from slimtrain.flags.declaring import Layer, Options

F = TypeVar("F", bound=Options)
G = TypeVar("G", bound=Options)


# What a source of options gives: by the name of a flag, or unless it is the user, of a field.
Values = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Completed:
    """The complete form of a value, which takes the place of whatever a layer has stated.

    It keeps the origin of the field `like`, or else of its own. Steps complete epochs, for example.
    """

    value: Any
    like: str | None = None


class Draft(Generic[F]):
    """The values that each layer has stated so far. A draft never changes.

    The order of `Layer` decides between them, whatever order they were added in.

    Args:
        program: The flags that are resolved.
        trainer: For another verb, the class of the task's options, whose fields may be set too.
        inherited: Those of its flags that the program takes from a run, and a user may set.

    Attributes:
        inherited: Their declarations, by field.
    """

    def __init__(
        self, program: type[F], trainer: type[Options] = Options, inherited: Collection[str] = ()
    ) -> None:
        self.program = program
        self.inherited = {field: trainer.declarations()[field] for field in inherited}
        self._declarations = self.inherited | dict(program.declarations())
        self._fields = {
            name: d.field for d in self._declarations.values() for name in (d.key, d.spelling)
        }
        self._known = {
            field.name for kind in (program, trainer) for field in dataclasses.fields(kind)
        }
        self._stated: tuple[tuple[Layer, dict[str, Any]], ...] = ()
        self._values: dict[str, Any] = {}
        self._origins: dict[str, Layer] = {}

    @property
    def options(self) -> F:
        """The values so far, with the defaults for the rest."""
        return self.view(self.program)

    def __contains__(self, field: str) -> bool:
        """Whether a layer has stated the field."""
        return field in self._values

    def get(self, field: str) -> Any:
        """Returns the value that a layer has stated, or None."""
        return self._values.get(field)

    def takes(self, name: str) -> bool:
        """Whether a user may set a flag of this name."""
        return name in self._fields

    def add(self, layer: Layer, values: Values, where: str | None = None) -> Self:
        """Returns the draft with what one more source states. An unknown name is an error.

        Args:
            layer: The kind of source. Within one, the earlier source wins.
            values: Each may be `Completed`.
            where: What an error calls the source.
        """
        draft = copy.copy(self)
        parsed = dict(self._parse(layer, *item, where or layer.value) for item in values.items())
        draft._stated = (*self._stated, (layer, parsed))
        draft._values, draft._origins = draft._merge()
        return draft

    def since(self, earlier: Self) -> dict[str, Any]:
        """Returns the values that were added to an earlier draft, for a source that has rounds."""
        added: dict[str, Any] = {}
        for _, values in self._stated[len(earlier._stated) :]:
            added |= {
                k: x for k, x in self.program.admissible(added, values).items() if k not in added
            }
        return added

    def view(self, kind: type[G]) -> G:
        """Returns the values so far as options of another class, for the fields that it shares."""
        values = {d.field: d.unset for d in self.program.declarations().values()} | self._values
        shared = {f.name for f in dataclasses.fields(kind)} & values.keys()
        origins = {field: layer for field, layer in self._origins.items() if field in shared}
        return kind(**{field: values[field] for field in shared}, origins=origins)

    def freeze(self) -> F:
        """Returns the final options. It refuses flags that clash, and warns of idle ones."""
        options = self.options
        options.check()
        for field, declaration in self.program.declarations().items():
            rules = declaration.rules
            is_users = self._origins.get(field, Layer.DEFAULT).is_users
            if not is_users or self._values[field] in (declaration.default, None):
                continue
            if rules.refused and (situation := rules.refused(options)):
                options.refuse([field], situation)
            # The originals passed over such flags, and command lines that worked hold them.
            if rules.idle and (situation := rules.idle(options)):
                log.warning("%s has no effect %s.", options.spelling(field), situation)
        return options

    def _merge(self) -> tuple[dict[str, Any], dict[str, Layer]]:
        merged: dict[str, Any] = {}
        origins: dict[str, Layer] = {}
        for layer, values in sorted(self._stated, key=lambda pair: list(Layer).index(pair[0])):
            plain = {field: x for field, x in values.items() if not isinstance(x, Completed)}
            for field, value in self.program.admissible(merged, plain).items():
                if field not in merged:
                    merged[field], origins[field] = value, layer
        for field, value in (item for _, values in self._stated for item in values.items()):
            if isinstance(value, Completed):
                merged[field] = value.value
                origins[field] = origins.get(value.like or field, Layer.DERIVED)
        return merged, origins

    def _parse(self, layer: Layer, name: str, value: Any, where: str) -> tuple[str, Any]:
        is_field = name in self._known and not layer.is_users
        if not (field := self._fields.get(name) or (is_field and name)):
            raise errors.unknown(f"flag in {where}:", name, self._fields)
        if isinstance(value, Completed) or not (declaration := self._declarations.get(field)):
            return field, value
        if layer is Layer.CONFIG and not declaration.rules.from_files:
            raise UserError(f"{where} sets {name}, which only the command line may. Move it.")
        try:
            return field, declaration.parse(value)
        except ValueError as error:
            raise UserError(f"{where} sets {name} to {value!r}: {error}.") from error


@dataclasses.dataclass(frozen=True)
class Command:
    """What the user said, by the names of the flags, before it is known whose flags they are.

    Attributes:
        stated: From the command line, or the keywords of a call.
        filed: From the file of `--config`.
    """

    stated: Mapping[str, Any]
    filed: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Takes flags by name, and reads the file that `config` names."""
        stated = {name: _plain(value) for name, value in keywords.items()}
        return cls(stated, _read_config(stated["config"]) if stated.get("config") else {})

    @classmethod
    def from_options(cls, options: Options) -> Self:
        """Takes what a program's options have from the user, or from whoever made them."""
        stated: dict[str, Any] = {}
        filed: dict[str, Any] = {}
        for field, declaration in options.declarations().items():
            value, origin = getattr(options, field), options.origins.get(field)
            if origin or value != declaration.unset:
                (filed if origin is Layer.CONFIG else stated)[declaration.key] = value
        return cls(stated, filed)

    @property
    def names(self) -> list[str]:
        return [*self.stated, *self.filed]

    def only(self, names: Collection[str]) -> Self:
        """Returns the command without any other flags."""
        layers = self.stated, self.filed
        return type(self)(*({k: v for k, v in one.items() if k in names} for one in layers))

    def begin(self, draft: Draft[F]) -> Draft[F]:
        """Returns an empty draft with these as its first two layers."""
        draft = draft.add(Layer.COMMAND, self.stated)
        return draft.add(Layer.CONFIG, self.filed, self.stated.get("config"))

    def peek(self, program: type[F]) -> F:
        """Returns the options of a program that may have only some of the flags."""
        draft = Draft(program)
        return self.only([name for name in self.names if draft.takes(name)]).begin(draft).options


def _plain(value: Any) -> Any:
    """Turns paths and NumPy's numbers and arrays into what a YAML file would hold."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _read_config(path: str) -> dict[str, Any]:
    # Reading a file loads TensorFlow, which parsing otherwise has no need of.
    from slimtrain.storage import yaml_files

    content = yaml_files.read(path, typed=False)
    if "format_version" not in content:
        return {str(name).removeprefix("--"): value for name, value in content.items()}
    if not isinstance(values := content.get("flags"), dict):
        raise UserError(f"{path} has a format_version and no flags. Give a file of flags.")
    return run_flags.repeated(values, content.get("origins"))
