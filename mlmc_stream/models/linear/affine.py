"""Linear expressions that read as scalars, with a coefficient for each node of a batch of trees."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mlmc_stream.core.errors import InputError

_SENSES: dict[Any, tuple[float, float]] = {
    np.less_equal: (-np.inf, 0.0),
    np.greater_equal: (0.0, np.inf),
    np.equal: (0.0, 0.0),
}
# A truth value is held as 1.0 or 0.0, which has no bits.
_LOGIC: dict[Any, Any] = {
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
}
# The solver's tolerances are absolute, and it drops tiny coefficients.
_SMALL, _WIDEST_RANGE = 2.0**-10, 1e-12
_PLAIN_ARRAYS = (
    " Arrays of expressions from np.array, np.r_ or A.dot cannot be compared with numbers: "
    "build them with np.hstack or @."
)


class Variable(NamedTuple):
    """One column for each node at `depth`, numbered from `first`."""

    depth: int
    first: int


class Affine(NDArrayOperatorsMixin):
    """constant + Σ coefficient·variable. With no terms it is a random number."""

    def __init__(self, constant: Any = 0.0, terms: dict[Variable, Any] | None = None) -> None:
        self.constant, self.terms = constant, terms or {}

    def times(self, factor: Any) -> "Affine":
        terms = {variable: factor * each for variable, each in self.terms.items()}
        return Affine(factor * self.constant, terms)

    def plus(self, other: "Affine") -> "Affine":
        terms = dict(self.terms)
        for variable, coefficient in other.terms.items():
            terms[variable] = terms.get(variable, 0.0) + coefficient
        return Affine(self.constant + other.constant, terms)

    def unit(self) -> float:
        """1 or, if every coefficient is small, a power of two near the largest."""
        largest = 0.0
        for each in self.terms.values():
            largest = max(largest, abs(each) if isinstance(each, float) else np.abs(each).max())
            if largest >= _SMALL:
                return 1.0
        # In that unit the constant must still be far from what the solver takes for infinity.
        floor = _WIDEST_RANGE * np.abs(self.constant).max()
        if not (largest > 1e-200 and floor < _SMALL):
            return 1.0
        return math.ldexp(1.0, math.frexp(max(largest, floor))[1])

    def over(self, unit: float) -> "Affine":
        return self if unit == 1 else self.times(1 / unit)

    def __bool__(self) -> bool:
        raise InputError(
            "`if`, max, min and sorting cannot look at a random number or a variable: "
            "use np.where, np.maximum or np.minimum, on random numbers." + _PLAIN_ARRAYS
        )

    def __float__(self) -> float:
        raise InputError(
            "A random number or a variable cannot become a float: use NumPy's ufuncs rather than "
            "`math`, and np.hstack rather than assigning to an array of floats."
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _dispatch(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return _call(function, inputs, options)


# On a plain array of objects, np.exp calls each entry's `exp`, and so on.
for _name, _ufunc in vars(np).items():
    if isinstance(_ufunc, np.ufunc) and _ufunc.nin == 1 and "O->O" in _ufunc.types:
        setattr(Affine, _name, lambda self, ufunc=_ufunc: ufunc(self))


class Relation:
    """lower ≤ expression ≤ upper."""

    def __init__(self, expression: Affine, lower: float, upper: float) -> None:
        self.expression, self.lower, self.upper = expression, lower, upper

    def __bool__(self) -> bool:
        raise InputError(
            "Give each comparison to lp.require by itself, not in a chain or an `if`."
            + _PLAIN_ARRAYS
        )


class Vector(np.ndarray[Any, np.dtype[np.object_]]):
    """An array of expressions, whose comparisons are relations rather than truth values."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _dispatch(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return _call(function, inputs, options)


class _Joined(Vector):
    """Made of a plain array, so its `+=` writes in place, through to any array that it views."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        (target,) = options.get("out", (None,))
        result = _dispatch(ufunc, method, inputs, options)
        if not isinstance(target, _Joined):
            return result
        target[...] = result
        return target


def vector(entries: list[Affine]) -> Vector:
    return np.array(entries, dtype=object).view(Vector)


def as_affine(value: Any) -> Affine:
    if isinstance(value, Affine):
        return value
    if isinstance(value, np.ndarray) and value.size == 1:
        return as_affine(value.item())
    try:
        return Affine(float(value))
    except (TypeError, ValueError):
        is_array = isinstance(value, np.ndarray)
        given = (
            f"an array of {value.size}: add them up" if is_array else f"a {type(value).__name__}"
        )
        raise InputError(f"Expected one number or linear expression, not {given}.") from None


def wrapped(result: Any, kind: type[Vector] = _Joined) -> Any:
    """A plain array of objects would take each comparison for true or false."""
    is_plain = type(result) is np.ndarray and result.dtype == object
    return result.view(kind) if is_plain else result


def _call(function: Any, inputs: Any, options: dict[str, Any]) -> Any:
    if function is np.where:
        return _each(_where, inputs)
    if function is np.clip and len(inputs) == 3 and all(each is not None for each in inputs):
        return np.minimum(np.maximum(*inputs[:2]), inputs[2])
    return wrapped(getattr(function, "_implementation", function)(*inputs, **options))


def _dispatch(ufunc: Any, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    # Expressions never change, so `+=` makes a new one.
    options.pop("out", None)
    if method == "__call__" and ufunc.signature is None:
        if options.get("where", True) is not True:
            raise InputError(f"{ufunc.__name__} takes no `where` in a stage: use np.where.")
        return _each(partial(_apply_to_any, ufunc), inputs)
    if ufunc.signature is None and ufunc not in (np.add, np.multiply):
        # NumPy's own loops over objects would ask for truth values. Nor can these make floats.
        ufunc = _over_objects(ufunc)
        options.pop("dtype", None)
    return wrapped(getattr(ufunc, method)(*map(_boxed, inputs), **options), Vector)


@cache
def _over_objects(ufunc: Any) -> Any:
    order = {"identity": ufunc.identity} if ufunc.nin == 2 and _commutes(ufunc) else {}
    return np.frompyfunc(partial(_apply_to_any, ufunc), ufunc.nin, 1, **order)


def _commutes(ufunc: Any) -> bool:
    return ufunc.identity is not None or ufunc in (np.maximum, np.minimum)


def _apply_to_any(ufunc: Any, *scalars: Any) -> Affine | Relation:
    return _apply(ufunc, *map(as_affine, scalars))


def _each(function: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
    return wrapped(np.frompyfunc(function, len(inputs), 1)(*map(_boxed, inputs)), Vector)


def _boxed(value: Any) -> Any:
    return np.asarray(value, dtype=object)


def _where(test: Any, yes: Any, no: Any) -> Any:
    """The branch that a node does not take may be infinite or undefined there."""
    if not isinstance(test, Affine) or test.terms:
        return yes if test else no
    yes, no = as_affine(yes), as_affine(no)
    terms = {
        variable: np.where(test.constant, yes.terms.get(variable, 0.0), no.terms.get(variable, 0.0))
        for variable in yes.terms | no.terms
    }
    return Affine(np.where(test.constant, yes.constant, no.constant), terms)


def _apply(ufunc: Any, *inputs: Affine) -> Affine | Relation:
    first, last = inputs[0], inputs[-1]
    if not any(each.terms for each in inputs):
        values = _LOGIC.get(ufunc, ufunc)(*(each.constant for each in inputs))
        return Affine(np.asarray(values, dtype=float))
    if ufunc is np.add:
        return first.plus(last)
    if ufunc is np.subtract:
        return first.plus(last.times(-1.0))
    if ufunc in (np.negative, np.positive):
        return first.times(ufunc(1.0))
    if ufunc is np.multiply and not first.terms:
        return last.times(first.constant)
    if ufunc in (np.multiply, np.true_divide) and not last.terms:
        return first.times(ufunc(1.0, last.constant))
    if ufunc in _SENSES:
        return Relation(first.plus(last.times(-1.0)), *_SENSES[ufunc])
    raise InputError(
        f"This use of {ufunc.__name__} is not linear: variables may be added, multiplied by "
        "data, and compared with <=, >= or ==."
    )
