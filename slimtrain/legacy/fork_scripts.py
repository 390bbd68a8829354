"""Reads a fork's script without running it: the flags that it defines, and what it passes on."""

import ast
import collections
import contextlib
import copy
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from absl import flags

from slimtrain.legacy.code import graph_mode
from slimtrain.process.user_lines import Line

_FUNCTIONS = {f.__name__: f for f in (bool, dict, float, int, len, list, max, min, str, tuple)}
_PLAIN = (ast.BinOp, ast.BoolOp, ast.Call, ast.Compare, ast.Constant, ast.Dict, ast.IfExp)
_PLAIN += (ast.List, ast.Slice, ast.Subscript, ast.Tuple, ast.UnaryOp)  # type: ignore[assignment]
_TEXT_METHODS = ("lower", "split", "strip", "upper")
# What scripts call the object that holds their flags.
_HOLDER = re.compile(r"(.*\.)?FLAGS|_?(args|ARGS|flags|opts?|options)")
_BRANCHES = (ast.For, ast.If, ast.Try, ast.While)
_SWITCHES = {"store_true": True, "store_false": False}


class UnknownError(Exception):
    """Only running the script would give the value."""


class NotCarriedError(graph_mode.CodeError):
    """A script passes something on that cannot be passed without running it."""


@dataclasses.dataclass(frozen=True)
class Argument:
    """An expression in a script."""

    script: "Script"
    node: ast.expr

    @property
    def flags(self) -> set[str] | None:
        """The flags that it is computed from, or None if it needs more than flags and constants."""
        try:
            nodes = ast.walk(self.script.expanded(self.node))
        except UnknownError:
            return None
        return {n.attr for n in nodes if isinstance(n, ast.Attribute) and _is_flags(n.value)}

    def value(self, values: Any = None) -> Any:
        """Returns its value, given the flags'. It is refused if only the script could tell it."""
        with contextlib.suppress(UnknownError):
            return self.script.evaluate(self.node, values)
        raise self.refusal(f"only running this script would give `{ast.unparse(self.node)}`")

    def refusal(self, reason: str) -> NotCarriedError:
        cure = f"Run it whole, with `slimtrain run {self.script.path}`."
        line = Line(str(self.script.path), self.node.lineno)
        return NotCarriedError(f"{line}{reason}, so --slim_dir cannot carry it over. {cure}")


Arguments = dict[int | str, Argument]


class Script:
    """A script, and the files beside it that it imports, where its flags and constants may lie.

    Attributes:
        defaults: Those of the flags that it defines, by name.
        unknown: The flags whose defaults only running it would give.
        spellings: From the name of an argparse option to its flag, and to a switch's value.
    """

    def __init__(self, path: Path, is_imported: bool = False) -> None:
        self.path, self._tree = path, ast.parse(path.read_bytes(), path)
        self.defaults: dict[str, Any] = {}
        self.unknown: set[str] = set()
        self.spellings: dict[str, tuple[str, bool | None]] = {}
        self._definitions: list[Callable[[Any], None]] = []
        # None stands for a value that cannot be told, such as one that a branch assigns.
        self._bound: dict[str, list[Argument | None]] = collections.defaultdict(list)
        self._parsed: set[str] = set()
        self._bind(self._tree, is_sure=True)
        others = [] if is_imported else list(self._read_imports())
        for script in (*others, self):
            for call in script._calls():
                self._note(script, call)

    def define_flags(self, module: Any) -> None:
        """Defines its flags, through something like `absl.flags`."""
        for define in self._definitions:
            define(module)

    def calls_of(self, function: str) -> list[Arguments]:
        """Returns the arguments of each call of a function, by their places and keywords."""
        return [self._arguments(call) for call in self._calls() if _name_of(call) == function]

    def results_of(self, function: str) -> list[str]:
        """Returns the names to which it assigns what a function returns."""
        assignments = (n for n in ast.walk(self._tree) if isinstance(n, ast.Assign))
        return [ast.unparse(n.targets[0]) for n in assignments if _name_of(n.value) == function]

    def evaluate(self, node: ast.expr, values: Any = None) -> Any:
        tree = ast.fix_missing_locations(ast.Expression(self.expanded(node)))
        try:
            names = {"__builtins__": _FUNCTIONS, "FLAGS": values}
            return eval(compile(tree, self.path, "eval"), names)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise UnknownError from error

    def expanded(self, node: Any, depth: int = 0) -> Any:
        """Returns an expression in constants and `FLAGS.name` alone, or raises `UnknownError`."""
        if isinstance(node, list):
            return [self.expanded(item, depth) for item in node]
        if not isinstance(node, ast.expr | ast.keyword):
            return node
        text = ast.unparse(node)
        if isinstance(node, ast.Name | ast.Attribute) and text in self._bound:
            first, *others = self._bound[text]
            if first is None or others or depth > 20:
                raise UnknownError
            return first.script.expanded(first.node, depth + 1)
        if isinstance(node, ast.Attribute) and self._holds_flags(ast.unparse(node.value)):
            return ast.Attribute(ast.Name("FLAGS", ast.Load()), node.attr, ast.Load())
        is_method = isinstance(node, ast.Attribute) and node.attr in _TEXT_METHODS
        if not (isinstance(node, (*_PLAIN, ast.keyword)) or is_method or text in _FUNCTIONS):
            raise UnknownError
        clone = copy.copy(node)
        for field, value in ast.iter_fields(node):
            setattr(clone, field, self.expanded(value, depth))
        return clone

    def _holds_flags(self, name: str) -> bool:
        return name in self._parsed or bool(_HOLDER.fullmatch(name))

    def _calls(self) -> list[ast.Call]:
        calls = (node for node in ast.walk(self._tree) if isinstance(node, ast.Call))
        return sorted(calls, key=lambda call: call.lineno)

    def _bind(self, node: ast.AST, is_sure: bool) -> None:
        """Notes each thing that gives a name a value, or changes it."""
        if isinstance(node, ast.Assign) and re.search(r"parse\w*args", _name_of(node.value)):
            self._parsed.add(ast.unparse(getattr(node.targets[0], "elts", node.targets)[0]))
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name | ast.Attribute):
            for target in node.targets:
                value = Argument(self, node.value) if is_sure else None
                self._bound[ast.unparse(target)].append(value)
            return
        if isinstance(node, ast.arg):
            self._bound[node.arg].append(None)
        elif isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", None), ast.Store):
            changed = node.value if isinstance(node, ast.Subscript) else node
            self._bound[ast.unparse(changed)].append(None)
        elif isinstance(node, ast.Expr) and _name_of(node.value) in ("append", "extend", "update"):
            self._bound[ast.unparse(node.value).partition(".")[0]].append(None)
        is_main = isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
        for child in ast.iter_child_nodes(node):
            self._bind(child, is_sure and (is_main or not isinstance(node, _BRANCHES)))

    def _read_imports(self) -> Iterator["Script"]:
        for node in ast.walk(self._tree):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            outer = getattr(node, "module", None) or ""
            for alias in node.names:
                own = alias.asname or alias.name
                if other := self._beside(f"{outer}.{alias.name}"):
                    self._bound.update({f"{own}.{k}": x for k, x in other._bound.items()})
                elif other := self._beside(outer):
                    names = {k: k for k in other._bound} if own == "*" else {alias.name: own}
                    for theirs in names.keys() & other._bound.keys():
                        self._bound[names[theirs]] += other._bound[theirs]
                if other:
                    yield other

    def _beside(self, module: str) -> "Script | None":
        path = self.path.parent / f"{module.strip('.').replace('.', '/')}.py"
        with contextlib.suppress(OSError, SyntaxError):
            return Script(path, is_imported=True)
        return None

    def _arguments(self, call: ast.Call) -> Arguments:
        found: Arguments = {place: Argument(self, node) for place, node in enumerate(call.args)}
        for keyword in call.keywords:
            argument = Argument(self, keyword.value)
            found |= {keyword.arg: argument} if keyword.arg else {"**": argument}
        return found

    def _note(self, script: "Script", call: ast.Call) -> None:
        """Notes the flag that a call defines, or the defaults that it sets."""
        name = _name_of(call)
        if not re.fullmatch(r"DEFINE_\w+|add_argument|set_defaults?", name):
            return
        values: dict[Any, Any] = {}
        for key, argument in script._arguments(call).items():
            try:
                values[key] = script.evaluate(argument.node)
            except UnknownError:
                values[key] = UnknownError
        places = [values.pop(place) for place in range(len(call.args))]
        if name == "add_argument":
            self._note_option([x for x in places if isinstance(x, str)], values)
        elif name.startswith("set_"):
            changed = {places[0]: places[1]} if len(places) == 2 else values
            for flag in changed.keys() & self.defaults.keys():
                default = self._default(flag, changed[flag])
                self._definitions.append(lambda m, f=flag, d=default: m.FLAGS.set_default(f, d))  # type: ignore[misc]
        else:
            old = [("name", "flag_name"), ("default", "default_value")][len(places) :]
            places += [values.pop(new, values.pop(older, None)) for new, older in old]
            if isinstance(places[0], str) and name != "DEFINE_alias":
                self._note_flag(name, places, values)

    def _note_flag(self, function: str, places: list[Any], keywords: Mapping[str, Any]) -> None:
        name, default = places[0], self._default(*places[:2])
        choices = keywords.get("enum_values", places[2] if places[2:] else None)
        more = [choices] if function == "DEFINE_enum" and isinstance(choices, list | tuple) else []
        if "enum" in function and not more:
            function = "DEFINE_string"
        self._definitions.append(lambda m: getattr(m, function)(name, default, *more, ""))

    def _note_option(self, names: list[str], settings: Mapping[str, Any]) -> None:
        options = [name.removeprefix("--") for name in names if name.startswith("--")]
        if not options:
            return
        name = settings.get("dest", options[0].replace("-", "_"))
        switch = _SWITCHES.get(settings.get("action", ""))
        usual = self.defaults.get(name, None if switch is None else not switch)
        default = self._default(name, settings.get("default", usual))
        self.spellings |= dict.fromkeys(options, (name, switch))
        parser = _Option(settings, default)
        serializer = flags.ArgumentSerializer()
        self._definitions.append(
            lambda m: m.DEFINE(parser, name, default, "", serializer=serializer)
        )

    def _default(self, name: str, value: Any) -> Any:
        (self.unknown.add if value is UnknownError else self.unknown.discard)(name)
        self.defaults[name] = None if value is UnknownError else value
        return self.defaults[name]


class _Option(flags.ArgumentParser):
    """Parses the value of an argparse option. Several values have commas between them."""

    def __init__(self, settings: Mapping[str, Any], default: Any) -> None:
        self._is_list = settings.get("nargs", "?") != "?" or settings.get("action") == "append"
        self._choices, self._kind = settings.get("choices"), settings.get("type", str)
        if self._kind is UnknownError or isinstance(default, bool):
            # A function of the script's own, such as `str2bool`, gives what the default is.
            self._kind = type(default) if isinstance(default, bool | float | int) else None
        self._default = default

    def parse(self, argument: Any) -> Any:
        if not isinstance(argument, str):
            return argument
        if self._kind is None:
            return UnknownError
        convert = flags.BooleanParser().parse if self._kind is bool else self._kind
        if self._is_list:
            return [convert(word) for word in argument.split(",")]
        value, choices = convert(argument), self._choices
        if isinstance(choices, list | tuple) and value not in (*choices, self._default):
            raise ValueError(f"give one of {', '.join(map(str, choices))}")
        return value


def _name_of(node: ast.expr) -> str:
    """Returns the last part of the name of what a node calls, or "" if it is no call."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _is_flags(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "FLAGS"
