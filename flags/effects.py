"""The usual ways to say when a flag has no effect, for `flag(..., idle=)` and `refused=`."""

from typing import Any

from slimtrain.flags.declaring import Idle


def without(*fields: str) -> Idle:
    """The flag needs the first of these flags, or another that stands in for it."""

    def idle(options: Any) -> str | None:
        is_set = any(options.pick(options.declarations().keys() & fields).values())
        return None if is_set else f"without {options.spelling(fields[0])}"

    return idle


def only_under(field: str, *values: Any) -> Idle:
    """The flag needs another to have one of these values."""

    def idle(options: Any) -> str | None:
        value = getattr(options, field)
        return None if value in values else f"under {options.spelling(field)}={value}"

    return idle


def when(condition: Any, situation: str) -> Idle:
    """The flag has no effect while `condition(options)` holds."""
    return lambda options: situation if condition(options) else None


def always(situation: str) -> Idle:
    """The flag is only there so that the original's command lines run."""
    return lambda options: situation
