"""From what a command line, a YAML file or a keyword holds to a value of a flag's type.

A converter raises `ValueError` with the cure, which its caller puts after the flag's name.
"""

import math
import re
from typing import Any

import yaml
from absl import flags

from slimtrain.storage import yaml_text

_YES_OR_NO = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _boolean(value: Any) -> bool:
    try:
        return flags.BooleanParser().parse(_YES_OR_NO.get(str(value).lower(), value))
    except (TypeError, ValueError):
        raise ValueError("give true or false") from None


def _integer(value: Any) -> int:
    if isinstance(value, float) or re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d{1,2}", str(value)):
        value = int(float(value)) if float(value).is_integer() else None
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
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise ValueError("give one piece of text")
    return str(value)


def split(value: Any) -> list[Any]:
    items = value.split(",") if isinstance(value, str) else value
    items = items if isinstance(items, list | tuple) else [items]
    return [item.strip() if isinstance(item, str) else item for item in items]


def joined(value: Any, sign: str) -> Any:
    """Writes a list, or a mapping with `sign` in each pair, as a command line has it."""
    if isinstance(value, dict):
        value = [f"{key}{sign}{item}" for key, item in value.items()]
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _mapping(value: Any) -> dict[str, Any]:
    """Takes `a=1,b=[2,3]`, or a mapping."""
    if isinstance(value, str):
        try:
            value = yaml_text.parse("{" + value.strip("{}").replace("=", ": ") + "}", typed=False)
        except (yaml.YAMLError, ValueError):
            value = None
    if not isinstance(value, dict):
        raise ValueError("give name=value pairs, with commas between them")
    return _typed(value)


def _typed(value: Any) -> Any:
    """Takes for a number or a truth value what is plainly one, and has no quotes."""
    if isinstance(value, dict):
        return {str(name): _typed(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if not isinstance(value, yaml_text.Unquoted):
        return value
    if re.fullmatch(r"[-+]?\d+", value):
        return int(value)
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
        return float(value)
    return _YES_OR_NO.get(value.lower(), str(value))


CONVERTERS: dict[type, Any] = {
    bool: _boolean,
    int: _integer,
    float: _number,
    str: _text,
    dict: _mapping,
}
