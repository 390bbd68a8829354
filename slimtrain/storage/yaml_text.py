"""Parses YAML, refusing aliases, duplicate keys and deep nesting. It loads no TensorFlow."""

import re
from typing import Any, ClassVar

import yaml

MAX_DEPTH = 20


class Unquoted(str):
    """An unquoted scalar, which the caller may convert to a number or a boolean."""


class _Loader(yaml.SafeLoader):
    """Refuses what is ambiguous (a key set twice) or can grow without bound (aliases, nesting)."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not read", problem_mark=mark)
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem="it is nested too deeply", problem_mark=mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                problem = f"{name} is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


class _TextLoader(_Loader):
    """Keeps scalars as text. YAML 1.1 would read 007 as 7, 3_4_2 as 342 and 1e4 as text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


def _text(loader: _TextLoader, node: Any) -> str:
    return node.value if node.style else Unquoted(node.value)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|)$"), None)
_TextLoader.add_constructor("tag:yaml.org,2002:str", _text)


def parse(text: str, *, typed: bool = True) -> Any:
    """Returns the content. Unless `typed`, each scalar but null stays text."""
    return yaml.load(text, _Loader if typed else _TextLoader)
