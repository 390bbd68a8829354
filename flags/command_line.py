"""From a command line, and the file that `--config` names, to a program's options."""

import dataclasses
import difflib
import itertools
import re
import shutil
import textwrap
from collections.abc import Sequence
from typing import Any, TypeVar

from absl import flags

from slimtrain import errors
from slimtrain.errors import UserError
from slimtrain.flags.declaring import Declaration, Layer, Options, as_typed, flag
from slimtrain.flags.draft import Command, Draft

_HELP = ("--help", "-help", "-h", "--helpfull", "--helpshort", "-?")
# What takes the place of the flags that forks of slim added most often.
_FORK_FLAGS = {
    "num_classes": "The classes are counted, in the data or in the checkpoint. Leave it out.",
    "num_samples": "The images are counted. To train by another count, give --num_examples.",
}
# What other programs call a flag, and the flags of ours that it may be. The first at hand is.
_SYNONYMS = {
    other: ours
    for others, ours in {
        ("arch", "architecture", "backbone", "net", "network"): ("model_name", "model_variant"),
        ("checkpoint_dir", "ckpt", "weights"): ("checkpoint_path", "checkpoint_dir"),
        ("train_dir", "train_logdir"): (
            "train_dir",
            "train_logdir",
            "checkpoint_path",
            "checkpoint_dir",
        ),
        ("data", "data_dir", "data_path", "image_dir"): ("dataset_dir",),
        ("img_size", "input_size"): ("train_image_size", "eval_image_size", "image_size"),
        ("log_dir", "logdir", "output_dir"): (
            "train_dir",
            "train_logdir",
            "eval_dir",
            "eval_logdir",
        ),
    }.items()
    for other in others
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommandLine(Options):
    """The flags of a command, and its other arguments."""

    # What the arguments that are not flags are called, if the program takes any.
    arguments_name = ""
    # The flags of a typical command, for `--help`.
    example = ""
    arguments: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Program(CommandLine):
    """Every program"""

    config: str | None = flag(
        None,
        "A YAML file of flags, such as a run's run.yaml. The command line wins.",
        from_files=False,
    )
    import_module: tuple[str, ...] | None = flag(
        None, "Modules or .py files that register your own nets, data or tasks.", from_files=False
    )
    logtostderr: bool = flag(False, "Accepted; the log always goes to stderr.", from_files=False)
    alsologtostderr: bool = flag(False, "The same.", from_files=False)
    verbosity: int = flag(
        0, "-1 shows only warnings and errors; 1 adds tracebacks to them.", from_files=False
    )


C = TypeVar("C", bound=CommandLine)
P = TypeVar("P", bound=Program)


class _Repeated(flags.Flag):
    """Each use adds to the list, unless that is a pair and this use gives all of it."""

    def parse(self, argument: Any) -> None:
        is_whole = self.parser.is_pair and "," in argument
        if self.present and argument and self._so_far and not is_whole:
            argument = f"{self._so_far},{argument}"
        self._so_far: str = argument
        super().parse(argument)


def flag_values(program: type[CommandLine]) -> flags.FlagValues:
    """Returns the program's own `FlagValues`. Programs share names, but not defaults."""
    values = flags.FlagValues()
    values.set_gnu_getopt(True)
    for declaration in program.declarations().values():
        spelling = declaration.spelling
        values[spelling] = (_Repeated if declaration.rules.repeated else flags.Flag)(
            declaration,
            flags.ArgumentSerializer(),
            spelling,
            declaration.default,
            declaration.rules.help,
            boolean=declaration.kind is bool,
        )
        if spelling != declaration.key:
            values[declaration.key] = values[spelling]
    return values


def parse(program: type[C], argv: Sequence[str], name: str = "slimtrain") -> C:
    """Returns the options of a command line. For `--help`, it prints the help and exits."""
    if any(word in _HELP for word in itertools.takewhile("--".__ne__, argv)):
        print(help_text(program, name))
        raise SystemExit(0)
    values = flag_values(program)
    added = _add_those_of_a_fork(values, argv)
    try:
        _, *arguments = values([name, *argv])
    except flags.UnrecognizedFlagError as error:
        if cure := _FORK_FLAGS.get(error.flagname):
            raise UserError(f"there is no flag --{error.flagname}. {cure}") from error
        likely = " or ".join(f"--{other}" for other in _meant(error.flagname, list(values)))
        hint = f" Is it {likely}?" if likely else ""
        raise UserError(
            f"there is no flag --{error.flagname}.{hint} --help lists them all."
        ) from error
    except UnicodeError as error:
        raise UserError("--flagfile names a file that is not text. Save it as UTF-8.") from error
    except flags.Error as error:
        raise UserError(f"{str(error).replace('flag --', '--', 1).rstrip('.')}.") from error
    if arguments and not program.arguments_name:
        raise UserError(
            f"{arguments[0]!r} is not a flag. Write --name=value, with no space in it or quoted."
        )
    declarations = program.declarations().values()
    given = {d.field: values[d.key].value for d in declarations if values[d.key].present}
    if added:
        given["fork_flags"] = (given.get("fork_flags") or {}) | {n: values[n].value for n in added}
    origins = dict.fromkeys(given, Layer.COMMAND)
    return program(**given, origins=origins, arguments=tuple(arguments))


def _add_those_of_a_fork(values: flags.FlagValues, argv: Sequence[str]) -> list[str]:
    """Under `--slim_dir`, takes each unknown flag for the fork's, and returns their names."""
    words = list(itertools.takewhile("--".__ne__, argv))
    if "slim_dir" not in values or not any(re.match(r"--slim_dir\b", word) for word in words):
        return []
    added = []
    for word, following in zip(words, [*words[1:], "--"], strict=True):
        name, equals, _ = word.removeprefix("--").partition("=")
        is_known = name in ("", "flagfile", "undefok") or {name, name.removeprefix("no")} & {
            *values
        }
        if word.startswith("--") and not is_known:
            is_switch = not equals and following.startswith("--")
            define = flags.DEFINE_boolean if is_switch else flags.DEFINE_string
            define(name, None, "", flag_values=values)
            added.append(name)
    return added


def _meant(typed: str, names: Sequence[str]) -> list[str]:
    """Returns the flags that an unknown one may stand for, or none."""
    known = [name for name in _SYNONYMS.get(typed.replace("-", "_"), ()) if name in names]
    return (
        known[:1]
        or difflib.get_close_matches(typed, names, 1, cutoff=0.9)
        or errors.meant(typed, names, cutoff=0.8)
    )


def with_config(options: P) -> P:
    """Returns the options, completed from the file that `--config` names."""
    draft = Command.from_keywords(Command.from_options(options).stated).begin(Draft(type(options)))
    return dataclasses.replace(draft.options, arguments=options.arguments)


def help_text(program: type[CommandLine], name: str) -> str:
    width = min(shutil.get_terminal_size().columns, 100)
    usage = f"usage: {name} [--flag=value ...] {program.arguments_name}".strip()
    lines = [usage, "", textwrap.fill(summary(program), width)]
    if program.example:
        command = textwrap.wrap(f"{name} {program.example}", width - 8, break_on_hyphens=False)
        lines += ["", "For example:", "  " + " \\\n      ".join(command)]
    declarations = program.declarations().values()
    for group in program.__mro__:
        if members := [d for d in declarations if d.group is group]:
            lines += ["", f"{'Main flags' if group is program else group.__doc__}:"]
            lines += [_entry(*described(d), width) for d in members]
    return "\n".join(lines)


def summary(group: type) -> str:
    return " ".join((group.__doc__ or "").split())


def described(declaration: Declaration) -> tuple[str, str]:
    """Returns a flag with its default, and what it does."""
    rules, default = declaration.rules, as_typed(declaration.default)
    text = rules.help + (f" One of {', '.join(rules.choices)}." if rules.choices else "")
    if declaration.spelling != declaration.key:
        text += f" Also --{declaration.key}."
    return f"--{declaration.spelling}" + (f"={default}" if default else ""), text


def _entry(usage: str, text: str, width: int) -> str:
    body = textwrap.fill(
        text, width, initial_indent=" " * 6, subsequent_indent=" " * 6, break_on_hyphens=False
    )
    return f"  {usage}\n{body}"
