"""YAML files that hold one mapping."""

from collections.abc import Mapping
from typing import Any

import yaml

from slimtrain import files
from slimtrain.errors import UserError

# ImageNet-21k's class names take a tenth of this.
MAX_CHARACTERS = 10_000_000
MAX_DEPTH = 20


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


def read(path: files.Path) -> dict[str, Any]:
    path = files.normalize(path)
    # A character takes at most four bytes, so a far larger file need not be read.
    is_huge = files.version(path)[1] > 4 * MAX_CHARACTERS
    if is_huge or len(text := files.read_text(path)) > MAX_CHARACTERS:
        raise UserError(f"{path} has over {MAX_CHARACTERS:,} characters. Is it the right file?")
    try:
        content = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise UserError(f"{where}: {problem}. Write a `name: value` on each line.") from error
    if not isinstance(content, dict | None):
        raise UserError(f"{path} holds no mapping. Write a `name: value` on each line.")
    return content or {}


def write(path: str, content: Mapping[str, Any]) -> None:
    files.write(path, yaml.safe_dump(dict(content), sort_keys=False, allow_unicode=True))
