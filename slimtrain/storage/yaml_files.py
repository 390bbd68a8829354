"""YAML files that hold one mapping."""

from collections.abc import Mapping
from typing import Any

import yaml

from slimtrain.errors import UserError
from slimtrain.storage import files, yaml_text

# ImageNet-21k's class names take a tenth of this.
MAX_CHARACTERS = 10_000_000


def read(path: files.Path, *, typed: bool = True) -> dict[str, Any]:
    """Returns the mapping in a file. Unless `typed`, each scalar but null stays text."""
    path = files.normalize(path)
    # A character takes at most four bytes, so a far larger file need not be read.
    is_huge = files.version(path)[1] > 4 * MAX_CHARACTERS
    if is_huge or len(text := files.read_text(path)) > MAX_CHARACTERS:
        raise UserError(f"{path} has over {MAX_CHARACTERS:,} characters. Is it the right file?")
    try:
        content = yaml_text.parse(text, typed=typed)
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
