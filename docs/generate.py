"""Writes the pages of the manual that follow from the code: `python -m docs.generate [FOLDER]`."""

import collections
import importlib
import pkgutil
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from docs import public_names
from slimtrain import nets, recipes
from slimtrain.__main__ import PROGRAMS
from slimtrain.flags.command_line import CommandLine, described, summary
from slimtrain.flags.declaring import Declaration, Options, as_written
from slimtrain.flags.launch import Launch
from slimtrain.flags.script import Script

NOTICE = "<!-- Written by docs/generate.py. Change the code, and run `make docs`. -->"


def programs() -> dict[str, type[CommandLine]]:
    """Returns the options of each program and recipe, by the module that `python -m` takes."""
    wrappers = {"slimtrain.launch": Launch, "slimtrain.run": Script}
    mains = {main: main for name in PROGRAMS if (main := f"slimtrain.{name}") not in wrappers}
    packages = pkgutil.iter_modules(recipes.__path__, "slimtrain.recipes.")
    mains |= {package.name: f"{package.name}.__main__" for package in packages if package.ispkg}
    found = {name: importlib.import_module(main).main.program for name, main in mains.items()}
    return found | wrappers


def flags_page() -> str:
    """A group that several programs take stands once. A program lists what it has otherwise."""
    by_name = {name.removeprefix("slimtrain."): options for name, options in programs().items()}
    uses = collections.Counter(group for options in by_name.values() for group in _groups(options))
    shared = [group for group, count in uses.items() if count > 1]
    parts = ["# Flags", NOTICE, "Each flag is shown with its default, if it has one."]
    parts.append(", ".join(f"[{name}](#{name.replace('.', '')})" for name in by_name))
    for name, options in by_name.items():
        flags = [(d, described(d)) for d in options.declarations().values()]
        own = [row for d, row in flags if d.group not in shared or row != _as_declared(d)]
        parts += [f"## {name}", _prose(summary(options)), _flag_table(own)]
        if links := [f"[{_title(g)}](#{_anchor(g)})" for g in _groups(options) if g in shared]:
            parts.append(f"It also takes: {'; '.join(links)}.")
    parts += ["## Shared groups", "Where a program lists a flag itself, its own row counts."]
    for group in shared:
        rows = [_as_declared(d) for d in group.declarations().values() if d.group is group]
        parts += [f'<a id="{_anchor(group)}"></a>', f"### {summary(group)}", _flag_table(rows)]
    return "\n\n".join(parts) + "\n"


def zoo_page() -> str:
    specs = [nets.spec(name) for name in nets.names()]
    rows = [
        (
            f"`{spec.name}`",
            f"`{spec.scope}`" if spec.scope else "none",
            "x".join(map(str, spec.input_shape)),
            spec.preprocessing,
            f"{spec.published.image_size} pixels, {spec.published.preprocessing}"
            if spec.published
            else "",
        )
        for spec in specs
    ]
    alike = collections.defaultdict(list)
    for spec in specs:
        options = [
            f"`{name}`" if default is None else f"`{name}={as_written(default)}`"
            for name, default in spec.options.items()
            if name != "final_endpoint"
        ]
        alike[", ".join(options)].append(f"`{spec.name}`")
    parts = [
        "# The zoo",
        NOTICE,
        "These are the values of `--model_name`. [nets.md](nets.md) tells how to use them, and has "
        "the segmentation models.",
        _table(["Net", "Root scope", "Input", "Preprocessing", "With `--pretrained`"], rows),
        "## Options",
        "`--model_options` and `nets.build` take these, and `final_endpoint`.",
        _table(
            ["Nets", "Options and their defaults"], [(", ".join(n), o) for o, n in alike.items()]
        ),
    ]
    return "\n\n".join(parts) + "\n"


def api_page() -> str:
    parts = [
        "# API",
        NOTICE,
        "These names keep working from one release to the next. Any other is private.",
        *public_names.sections(),
    ]
    return "\n\n".join(parts) + "\n"


def _groups(options: type[CommandLine]) -> list[type[Options]]:
    declaring = {declaration.group for declaration in options.declarations().values()}
    return [group for group in options.__mro__ if group in declaring]


def _as_declared(declaration: Declaration) -> tuple[str, str]:
    return described(declaration.group.declarations()[declaration.field])


def _title(group: type) -> str:
    return summary(group).split(" (")[0]


def _anchor(group: type) -> str:
    return f"{group.__module__.rpartition('.')[2]}-{group.__name__}".lower()


def _prose(text: str) -> str:
    """Sets flags as code, and keeps Markdown from taking <train_dir> for a tag."""
    text = re.sub(r"(?<!`)--\w+(=[\w/]+)?", r"`\g<0>`", text)
    return re.sub(r"[<*|]", r"\\\g<0>", text)


def _flag_table(rows: Iterable[tuple[str, str]]) -> str:
    return _table(["Flag", "Meaning"], [(f"`{usage}`", _prose(text)) for usage, text in rows])


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


PAGES = {"api.md": api_page, "flags.md": flags_page, "zoo.md": zoo_page}

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for name, page in PAGES.items():
        (folder / name).write_text(page(), encoding="utf-8")
