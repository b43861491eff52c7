"""The arguments of `fit`, checked."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import wraps
from inspect import signature
from numbers import Real
from typing import Any, ParamSpec, TypeVar

import numpy as np

from dagmm.data import DataOptions
from dagmm.definition import Definition, Mask
from dagmm.definition.parameters import Key, find
from dagmm.definition.parameters.keys import reordered, spelled
from dagmm.definition.topology import is_sparse, pattern_of
from dagmm.errors import ParameterError
from dagmm.graph import Factor
from dagmm.support.arguments import check_count
from dagmm.support.arrays import Floats
from dagmm.support.wording import choices, show

METHODS = ("em", "viterbi", "direct")

Options = ParamSpec("Options")
Returned = TypeVar("Returned")


def known_options(function: Callable[Options, Returned]) -> Callable[Options, Returned]:
    """Make a function refuse a misspelt keyword by naming the right ones, not with a TypeError."""
    keywords = [n for n, p in signature(function).parameters.items() if p.kind is p.KEYWORD_ONLY]

    @wraps(function)
    def checked(*args: Options.args, **options: Options.kwargs) -> Returned:
        check_names(options, keywords)
        return function(*args, **options)

    return checked


def check_names(options: Iterable[str], known: Collection[str]) -> None:
    """Refuse an option that is not known. A message offers the data arguments too."""
    for name in options:
        if name not in known:
            offered = dict.fromkeys([*known, *DataOptions.__annotations__])
            raise ParameterError(f"There is no option {show(name)}. {choices(name, offered)}")


def check_options(method: Any, max_iter: Any, tol: Any, restarts: Any) -> None:
    """Refuse a value that one of these arguments of `fit` cannot have."""
    if method not in METHODS:
        raise ParameterError(f"method is {show(method)}. {choices(method, METHODS)}")
    for name, count, least in ("max_iter", max_iter, 1), ("restarts", restarts, 0):
        if count is not None:
            check_count(name, count, least)
    if tol is not None and not (isinstance(tol, Real) and float(tol) >= 0):
        raise ParameterError(f"tol is {show(tol)}. Give a gain in the objective of at least 0.")


def narrowed_prior(prior: Any, whole: Definition, part: Definition) -> Any:
    """Return a `prior` that was written for one model, without the factors that another lacks."""
    if not isinstance(prior, Mapping):
        return prior
    return {key: prior[key] for key in prior if find(whole, key) in part.template.factors}


def read_prior(definition: Definition, prior: Any) -> dict[Factor, Floats]:
    """Return the pseudo-observations of each factor that the user gave any for."""
    if not isinstance(prior, Mapping):
        return {} if prior is None else dict.fromkeys(definition.template.factors, _amount(prior))
    return {find(definition, key): _amounts(definition, key, value) for key, value in prior.items()}


def _amount(value: Any) -> Floats:
    """Check one number of pseudo-observations."""
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise ParameterError(
            f"prior is {show(value)}. Give a number of pseudo-observations, which cannot be "
            "negative, or a dict of them by factor."
        )
    return np.array(float(value))


def _amounts(definition: Definition, key: Key, value: Any) -> Floats:
    """Check a factor's pseudo-observations, and put their axes in the model's order."""
    if not is_sparse(value) and not np.ndim(value):
        return _amount(value)
    factor, written = find(definition, key), spelled(definition, key)
    if factor in definition.sparse:
        amounts = _on_entries(definition, key, value, f"The prior of {written}")
        for extreme in amounts.min(), amounts.max():
            _amount(extreme)
        return amounts
    value = value.toarray() if is_sparse(value) else value
    shape = definition.leading_shape(written)
    shape += (definition.size(factor.name),) if definition.families[factor.name].discrete else ()
    amounts = definition.over_moves(written, np.vectorize(_amount, [float])(value))
    amounts = _broadcast(amounts, shape, f"The prior of {written}")
    axes = [
        definition.discrete_parents(written).index(r) for r in definition.discrete_parents(factor)
    ]
    return amounts.transpose(*axes, *range(len(axes), len(shape)))


def with_frozen(definition: Definition, freeze: Any) -> Definition:
    """Return the definition with `freeze` in place of what was frozen; None changes nothing."""
    if freeze is None:
        return definition
    one = isinstance(freeze, Key) or not isinstance(freeze, Iterable) or _is_entry(freeze)
    # Weights that need not sum to one have no maximum, and an update would make them do so.
    frozen = {
        key: mask
        for key, mask in definition.frozen.items()
        if not getattr(definition.families[key[0].name], "normalized", True)
    }
    for entry in [freeze] if one else freeze.items() if isinstance(freeze, Mapping) else freeze:
        key, *rest = entry if isinstance(entry, tuple | list) and entry else (entry,)
        if not isinstance(key, Key) or len(rest) > 2:
            raise ParameterError(
                f'freeze lists {show(entry)}. List factors, or pairs such as (factor, "mean") '
                "and (factor, mask)."
            )
        factor = find(definition, key)
        for name, mask in _masks(definition, key, rest).items():
            frozen[factor, name] = mask | frozen.get((factor, name), False)
    return replace(definition, frozen=frozen)


def _is_entry(freeze: Any) -> bool:
    """Tell a lone (factor, "mean") or (factor, mask) from a tuple of factors."""
    if not isinstance(freeze, tuple) or len(freeze) < 2 or not isinstance(freeze[0], Key):
        return False
    return (
        "(" not in freeze[1]
        if isinstance(freeze[1], str)
        else not isinstance(freeze[1], Factor | tuple)
    )


def _masks(definition: Definition, key: Key, rest: list[Any]) -> Mapping[str, Any]:
    """Return what one entry of `freeze` holds still. `rest` is a name, a mask, both or neither."""
    factor, written = find(definition, key), spelled(definition, key)
    if factor not in definition.params:
        raise ParameterError(f"{factor} has no parameters to freeze. Assign them first.")
    if factor in definition.sparse:
        return {"entries": _sparse_mask(definition, key, rest)}
    params = reordered(definition, definition.params[factor], factor, written)
    if rest and isinstance(rest[0], str):
        name, *rest = rest
        if name not in params:
            raise ParameterError(f"{factor} has no parameter {show(name)}. {choices(name, params)}")
        params = {name: params[name]}
    mask = np.asarray(rest[0] if rest else True)
    if len(rest) > 1 or not np.isin(mask, (0, 1)).all():
        raise ParameterError(f"The mask that freezes {written} must hold only True and False.")
    mask = (definition.over_moves(written, mask) if "table" in params else mask).astype(bool)
    # A table's mask broadcasts as `allowed` does. Any other covers the parameters' first axes.
    fitting = {
        name: np.broadcast_to(mask.T, array.T.shape).T
        for name, array in params.items()
        if array.shape[: mask.ndim] == mask.shape and name != "table"
    }
    name = next(iter(params))
    fitting = fitting or {name: _broadcast(mask, params[name].shape, f"The mask of {written}")}
    return reordered(definition, fitting, written, factor)


def _sparse_mask(definition: Definition, key: Key, rest: list[Any]) -> Mask:
    """Return which entries of a sparse table one entry of `freeze` holds still."""
    factor, written = find(definition, key), spelled(definition, key)
    rest = [part for part in rest if not (isinstance(part, str) and part in ("table", "entries"))]
    if any(isinstance(part, str) for part in rest) or (
        rest and "rest" in definition.params[factor]
    ):
        raise ParameterError(
            f"{written} is sparse. Freeze all of it, or give a mask if it has no remainder."
        )
    mask = _on_entries(definition, key, rest[0] if rest else True, f"The mask of {written}")
    if len(rest) > 1 or not np.isin(mask, (0, 1)).all():
        raise ParameterError(f"The mask that freezes {written} must hold only True and False.")
    return mask.astype(bool)


def _on_entries(definition: Definition, key: Key, value: Any, what: str) -> Floats:
    """Return a sparse array, or a dense one that broadcasts to a sparse table, at its entries."""
    factor, written = find(definition, key), spelled(definition, key)
    axes = [factor.refs.index(ref) for ref in written.refs]
    pattern, order = definition.sparse[factor].transposed(axes)
    found = np.empty(len(pattern))
    if is_sparse(value):
        given, values = pattern_of(value, pattern.shape, what)
        found[order] = np.append(values, 0)[given.find(pattern.cells)]
    else:
        array = definition.over_moves(written, np.asarray(value))
        if array.dtype.kind not in "biuf":
            raise ParameterError(f"{what} is {show(value)}. Give an array of numbers.")
        found[order] = _broadcast(array, pattern.shape, what)[pattern.codes()]
    return found


def _broadcast(array: np.ndarray, shape: tuple[int, ...], what: str) -> np.ndarray:
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ParameterError(f"{what} has shape {array.shape}, but needs {shape}.") from None
