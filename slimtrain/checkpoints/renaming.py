"""Translates the names of variables by a table of patterns."""

import re
from collections.abc import Sequence
from typing import TypeAlias

# Patterns and their replacements, as `re.sub` takes them. All apply, in order.
Table: TypeAlias = Sequence[tuple[str, str]]


def renamed(name: str, table: Table) -> str:
    r"""Returns a name after each row of a table. A replacement may count: `<\1+1>`, `<\1-1>`."""
    for pattern, replacement in table:
        name = re.sub(pattern, replacement, name)
        name = re.sub(r"<(\d+)([+-]\d+)>", lambda sum: str(int(sum[1]) + int(sum[2])), name)
    return name
