"""Constraints on constructor parameters, checked when an estimator is fitted."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Constraint:
    """A predicate on a parameter's value, and its description for error messages."""

    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Constraint") -> "Constraint":
        return Constraint(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )


class IntegerRange(Constraint):
    """Integers from ``low`` to ``high``, inclusive."""

    def __init__(self, low: int, high: float = math.inf) -> None:
        limits = f">= {low}" if high == math.inf else f"from {low} to {high}"
        super().__init__(
            f"an integer {limits}",
            lambda value: _is_number(value, Integral) and low <= value <= high,
        )


class RealRange(Constraint):
    """An interval, whose bounds are open or closed as ``brackets`` shows."""

    def __init__(
        self, low: float, high: float = math.inf, *, brackets: str = "()"
    ) -> None:
        def is_inside(value: Any) -> bool:
            return _is_number(value, Real) and (
                low < value < high
                or (value == low and brackets[0] == "[")
                or (value == high and brackets[1] == "]")
            )

        super().__init__(
            f"a number in {brackets[0]}{low}, {high}{brackets[1]}", is_inside
        )


class Options(Constraint):
    """One of several strings."""

    def __init__(self, *options: str) -> None:
        super().__init__(
            " or ".join(map(repr, options)),
            lambda value: isinstance(value, str) and value in options,
        )


class InstanceOf(Constraint):
    """Instances of a type, or of a union of types."""

    def __init__(self, value_type: Any, description: str) -> None:
        super().__init__(description, lambda value: isinstance(value, value_type))


class ListOf(Constraint):
    """A list, tuple, array or index whose items all satisfy a constraint."""

    def __init__(self, item: Constraint) -> None:
        def is_valid(value: Any) -> bool:
            is_sequence = (
                isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
            )
            return is_sequence and all(map(item.accepts, value))

        super().__init__(f"a list (each item {item.description})", is_valid)


class DictOf(Constraint):
    """A dict whose values all satisfy a constraint."""

    def __init__(self, item: Constraint) -> None:
        def is_valid(value: Any) -> bool:
            return isinstance(value, dict) and all(map(item.accepts, value.values()))

        super().__init__(f"a dict (each value {item.description})", is_valid)


def _is_number(value: Any, number_type: type) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)


NONE = InstanceOf(type(None), "None")
AUTO = Options("auto")
BOOLEAN = InstanceOf(bool | np.bool_, "a boolean")
COLUMN = InstanceOf(str, "a column name") | IntegerRange(0)

# A parameter name has one meaning in all estimators, so they share its constraint.
COMMON_CONSTRAINTS = {
    "batch_size": IntegerRange(1) | AUTO,
    "callbacks": InstanceOf(list | tuple, "a list of skorch callbacks") | NONE,
    "categorical_features": ListOf(COLUMN | BOOLEAN) | NONE,
    "class_weight": DictOf(RealRange(0, brackets="[)")) | Options("balanced") | NONE,
    "device": Constraint(
        "'auto', 'cpu', 'cuda' or 'cuda:<index>'",
        lambda value: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(value))),
    ),
    "dropout": RealRange(0, 1, brackets="[)"),
    "hidden_layer_sizes": ListOf(IntegerRange(1)) | IntegerRange(1) | AUTO,
    "hidden_size": IntegerRange(1),
    "image_shape": ListOf(IntegerRange(1)) | NONE,
    "learning_rate": RealRange(0),
    "max_iter": IntegerRange(1),
    "max_length": IntegerRange(1),
    "max_words": IntegerRange(1) | NONE,
    "min_count": IntegerRange(1),
    "n_components": IntegerRange(1),
    "n_iter_no_change": IntegerRange(1),
    "n_jobs": Constraint(
        "a non-zero integer", lambda value: _is_number(value, Integral) and value != 0
    )
    | NONE,
    "random_state": IntegerRange(0)
    | InstanceOf(np.random.RandomState | np.random.Generator, "a numpy generator")
    | NONE,
    "shuffle": BOOLEAN,
    "step_kind": Options("auto", "tokens", "measurements"),
    "tokenizer": Constraint("a function from a string to words", callable) | NONE,
    "text_features": ListOf(COLUMN | BOOLEAN) | AUTO | NONE,
    "tol": RealRange(0, brackets="[)"),
    "validation_fraction": RealRange(0, 1),
    "verbose": AUTO | BOOLEAN | IntegerRange(0),
    "weight_decay": RealRange(0, brackets="[)"),
}


def check_parameters(
    caller: str, parameters: Mapping[str, Any], constraints: Mapping[str, Constraint]
) -> None:
    """Raise a ``ValueError`` for the first parameter that violates its constraint."""
    for name, value in parameters.items():
        # A user's subclass may add parameters that have no constraint.
        constraint = constraints.get(name) or COMMON_CONSTRAINTS.get(name)
        if constraint and not constraint.accepts(value):
            raise ValueError(
                f"The {name!r} parameter of {caller} must be {constraint.description}. "
                f"Got {value!r} instead."
            )


def resolve_auto(value: Any, automatic_value: Any) -> Any:
    """Return a validated parameter, or ``automatic_value`` if it is "auto"."""
    return automatic_value if isinstance(value, str) else value


def make_rng(random_state: Any) -> np.random.Generator:
    """Return a generator for one fit; None does not use numpy's global state."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    return np.random.default_rng(random_state)


def pop_nested_parameters(parameters: dict[str, Any], name: str) -> dict[str, Any]:
    """Remove the keys that begin with ``name__``; return them without that prefix."""
    prefix = f"{name}__"
    keys = [key for key in parameters if key.startswith(prefix)]
    return {key.removeprefix(prefix): parameters.pop(key) for key in keys}
