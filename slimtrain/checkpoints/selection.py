"""Picks variables by name, by slim's rules.

A scope is a regular expression that is matched at the start of `<name>:0`. So `Net/block1` also
selects `Net/block10`, and `Net/block1/` does not. A scope that matches nothing is an error.
"""

import re
from collections.abc import Callable, Iterable

import keras

from slimtrain.errors import UserError, nearest
from slimtrain.variables import Variable, Variables, by_name

SHADOW_SUFFIX = "/ExponentialMovingAverage"

Named = dict[str, Variable]
# Tells whether a pattern selects a name.
Rule = Callable[[str, str], object]


def get_variables(model: Variables, scope: str | None = None, suffix: str | None = None) -> Named:
    """Returns a dict from checkpoint name to variable.

    Args:
        model: A Keras model, a list of variables or models, a dict from name to variable, or a
            train step, which also has optimizer slots, moving averages and `global_step`.
        scope: A regular expression that the start of a name must match. `Net/block1` also selects
            `Net/block10`, and `Net/block1/` does not.
        suffix: A regular expression that the end of a name must match, such as `weights`.

    Raises:
        UserError: `scope` and `suffix` match no variable.
    """
    for what, text in (("scope", scope), ("suffix", suffix)):
        if not isinstance(text, str | None):
            raise UserError(f"{what} must be one string, not {text!r}.")
    variables = by_name(model)
    if suffix is None:
        return _select(variables, [scope], _at_start, "scope") if scope else variables
    ending = suffix if ":" in suffix else f"{suffix}:"
    return _select(variables, [f"{scope or ''}.*{ending}"], _at_start, "scope and suffix")


def get_model_variables(
    model: Variables, scope: str | None = None, suffix: str | None = None
) -> Named:
    """Returns what `get_variables` does, less optimizer slots, moving averages and the step."""
    return get_variables(_model_variables(model), scope, suffix)


def get_trainable_variables(
    model: Variables, scope: str | None = None, suffix: str | None = None
) -> Named:
    """Returns what `get_model_variables` does, less moving statistics and frozen variables."""
    return get_variables(
        {n: v for n, v in _model_variables(model).items() if v.trainable}, scope, suffix
    )


def get_variables_by_name(model: Variables, given_name: str, scope: str | None = None) -> Named:
    """Returns the variables under `scope` whose name's last part is `given_name`.

    That part may be `weights` or `gamma`, say. `model`, `scope` and the dict that comes back are as
    in `get_variables`.
    """
    return get_variables(model, scope, f"/{given_name}:|^{given_name}:")


def get_variables_to_restore(
    model: Variables, include: Iterable[str] | None = None, exclude: Iterable[str] | None = None
) -> Named:
    """Returns a dict from name to variable, to pass to `assign_from_checkpoint`.

    Args:
        model: Anything that `get_variables` takes.
        include: The scopes to take, as regular expressions for the start of a name. None takes all.
        exclude: The scopes to leave out of those, such as a head for other classes.

    Raises:
        UserError: A scope matches no variable.
    """
    variables = by_name(model)
    included = select_scopes(variables, include, what="include")
    return _without(included, _select(variables, exclude, _at_start, "exclude"))


def filter_variables(
    var_list: Variables,
    include_patterns: Iterable[str] | None = None,
    exclude_patterns: Iterable[str] | None = None,
    reg_search: bool = True,
) -> Named:
    """Returns a dict from name to variable, of those whose `<name>:0` fits the patterns.

    Args:
        var_list: Anything that `get_variables` takes.
        include_patterns: Regular expressions, one of which must match. None takes all.
        exclude_patterns: Regular expressions, none of which may match.
        reg_search: Whether a pattern may match anywhere in a name, or only at its start.

    Raises:
        UserError: A pattern matches no variable.
    """
    variables = by_name(var_list)
    rule = _anywhere if reg_search else _at_start
    excluded = _select(variables, exclude_patterns, rule, "exclude_patterns")
    if include_patterns is not None:
        included = _select(variables, include_patterns, rule, "include_patterns")
        variables = {name: v for name, v in variables.items() if name in included}
    return _without(variables, excluded)


def select_scopes(
    variables: Variables, scopes: Iterable[str] | None, *, what: str = "scope"
) -> Named:
    """Returns a dict from name to variable, of those that `--trainable_scopes` would select.

    Args:
        variables: Anything that `get_variables` takes.
        scopes: Regular expressions for the start of a name. Each must match one. None takes all.
        what: What an error calls `scopes`, such as the name of a flag.
    """
    named = by_name(variables)
    return named if scopes is None else _select(named, scopes, _at_start, what)


def exclude_prefixes(
    variables: Variables, prefixes: Iterable[str] | None, *, what: str = "prefix"
) -> Named:
    """Returns a dict from name to variable, less those that `--checkpoint_exclude_scopes` drops.

    Args:
        variables: Anything that `get_variables` takes.
        prefixes: Starts of names, as plain text. Each must match one. None drops nothing.
        what: What an error calls `prefixes`, such as the name of a flag.
    """
    named = by_name(variables)
    return _without(named, _select(named, prefixes, _literally, what))


def averaged(variables: Variables) -> Named:
    """Returns a dict from `<name>/ExponentialMovingAverage` to each of a model's variables.

    Pass it to `assign_from_checkpoint` to load the moving averages in place of the plain weights.
    """
    return {
        name + SHADOW_SUFFIX: variable for name, variable in _model_variables(variables).items()
    }


def scopes_of(name: str) -> list[str]:
    """Returns `a` and `a/b` for `a/b/c`."""
    return [name[: slash.start()] for slash in re.finditer("/", name)]


def _at_start(pattern: str, name: str) -> object:
    return re.match(pattern, f"{name}:0")


def _anywhere(pattern: str, name: str) -> object:
    return re.search(pattern, f"{name}:0")


def _literally(pattern: str, name: str) -> object:
    return name.startswith(pattern)


def _select(variables: Named, patterns: Iterable[str] | None, rule: Rule, what: str) -> Named:
    """Returns what each pattern selects, in the order of the patterns."""
    if isinstance(patterns, str):
        raise UserError(f"{what} takes a list, not a string. Pass {patterns.split(',')!r}.")
    selected: Named = {}
    for pattern in () if patterns is None else patterns:
        selected |= _matching(variables, pattern, rule, what)
    return selected


def _matching(variables: Named, pattern: str, rule: Rule, what: str) -> Named:
    if not isinstance(pattern, str):
        raise UserError(f"{what} takes a list of strings, but holds {pattern!r}.")
    if not pattern.strip():
        raise UserError(
            f"{what} holds an empty scope, which would match every variable. "
            "Remove it, or the stray comma."
        )
    try:
        matched = {name: v for name, v in variables.items() if rule(pattern, name)}
    except re.error as error:
        raise UserError(
            f"{what}: {pattern!r} is not a regular expression ({error}). Write `.*` for any text."
        ) from error
    if not matched:
        raise UserError(
            f"{what}: {pattern!r} matches no variable. {_hint(variables, pattern, rule)}"
        )
    return matched


def _hint(variables: Named, pattern: str, rule: Rule) -> str:
    if not variables:
        return "There are none: build the model first."
    scopes = dict.fromkeys(scope for name in variables for scope in scopes_of(name) or [name])
    # The commonest slips are a missing outer scope and the wrong case.
    inner = [s for s in scopes if f"/{s}".lower().endswith(f"/{pattern.strip('/ ').lower()}")]
    near = list(dict.fromkeys(inner + nearest(pattern, scopes)))[:3]
    hint = f"The nearest scopes: {', '.join(near)}"
    if rule is _literally and re.search(r"[*(\[$|]|:0", pattern):
        return f"It is compared as plain text with the start of each name. {hint}"
    return hint


def _without(variables: Named, excluded: Named) -> Named:
    return {name: variable for name, variable in variables.items() if name not in excluded}


def _model_variables(model: Variables) -> Named:
    if isinstance(model, keras.Layer):
        return by_name(model)
    if hasattr(model, "model"):
        return by_name(model.model)
    # In a plain dict or list, only its name tells a slot or a shadow: it extends its variable's.
    variables = by_name(model)
    return {
        name: variable
        for name, variable in variables.items()
        if name != "global_step" and name.rpartition("/")[0] not in variables
    }
