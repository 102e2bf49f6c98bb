"""The root class: parameter validation, atomic fits and versioned state."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from skdigest._base.migrations import migrate_estimator
from skdigest._base.parameters import (
    Constraint,
    IntegerRange,
    check_parameters,
    make_rng,
)
from skdigest._base.serialization import (
    FORMAT_VERSION,
    VERSION,
    check_contents,
    compute_checksum,
)
from skdigest._base.torch_modes import suspend_torch_modes


class TableLike(Protocol):
    """The part of ``_inputs.Table`` that the column checks use."""

    source: Any
    labels: Sequence[Any]
    is_frame: bool


Cached = TypeVar("Cached")
AnyTable = TypeVar("AnyTable", bound=TableLike)
Method = TypeVar("Method", bound=Callable[..., Any])

# Kept outside the estimators, so that predicting does not modify them and a pickle
# contains only plain state.
_CACHES: WeakKeyDictionary["Estimator", dict[str, Any]] = WeakKeyDictionary()


class Estimator(BaseEstimator):
    """Base of every skdigest estimator."""

    _constraints: dict[str, Constraint] = {}
    # The attributes that the last fit set; excludes those set by a user's subclass.
    _fitted_attribute_names: Sequence[str] = ()
    n_features_in_: int

    def set_params(self, **params: Any) -> Any:
        """Set parameters of this estimator.

        Parameters
        ----------
        **params : dict
            The new values, by name.

        Returns
        -------
        self
            The estimator.
        """
        self._clear_cache()
        return super().set_params(**params)

    def _get_cached(self, build: Callable[[], Cached], name: str = "") -> Cached:
        """Return the cached result of ``build()`` for the key ``name``."""
        cache = _CACHES.setdefault(self, {})
        if name not in cache:
            with suspend_torch_modes():
                cache[name] = build()
        return cast(Cached, cache[name])

    def _clear_cache(self) -> None:
        _CACHES.pop(self, None)

    def _store_state(self, attributes: dict[str, Any]) -> None:
        """Set fitted attributes, and discard the objects cached from earlier ones."""
        self.__dict__.update(attributes)
        self._clear_cache()

    def _record_columns(
        self, table: AnyTable, formats: dict[int, dict[str, Any]] | None = None
    ) -> AnyTable:
        """Store the number and names of the training columns; return ``table``.

        An estimator without a schema passes the ``formats`` of its numeric columns.
        """
        self.column_labels_ = _get_column_labels(table)
        self.column_formats_ = formats or {}
        validate_data(self, table.source, skip_check_array=True)
        return table

    def _check_columns(self, table: AnyTable) -> AnyTable:
        """Check that ``table`` has the training columns, if any; return it."""
        if not hasattr(self, "column_labels_"):
            return table
        expected = self.column_labels_
        labels = _get_column_labels(table)
        if labels == expected and len(table.labels) == self.n_features_in_:
            return table  # validate_data would dominate the time of a one-row call
        validate_data(self, table.source, reset=False, skip_check_array=True)
        # validate_data compares only labels that are strings.
        if (
            labels
            and expected
            and labels != expected
            and sorted(labels) == sorted(expected)
        ):
            raise ValueError(
                f"The columns must be in the same order as in fit: {expected}."
            )
        return table

    def _make_sampling_rng(
        self, random_state: Any, **counts: Any
    ) -> np.random.Generator:
        """Validate the arguments of ``sample``; None selects the estimator's seed."""
        check_is_fitted(self)
        constraints = dict.fromkeys(counts, IntegerRange(1))
        check_parameters("sample", counts | {"random_state": random_state}, constraints)
        return make_rng(self.random_state if random_state is None else random_state)

    def _migrate(self, version: int) -> None:
        """Convert the fitted attributes of format ``version`` to the current format."""

    def _check_state(self) -> None:
        """Raise a ``ValueError`` if the fitted attributes are inconsistent."""

    def __copy__(self) -> Self:
        # Bypasses __getstate__ and __setstate__, whose checksums are slow.
        duplicate = object.__new__(type(self))
        duplicate.__dict__ = dict(vars(self))
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        checksums = {
            name: compute_checksum(state.get(name))
            for name in self._fitted_attribute_names
        }
        return {**state, "contents": checksums}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        contents = state.pop("contents", [])
        version = state.get("format_version_", FORMAT_VERSION)
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved by skdigest "
                f"{state.get('skdigest_version_')} in format {version}, and skdigest "
                f"{VERSION} reads formats up to {FORMAT_VERSION}. Upgrade skdigest."
            )
        try:
            check_contents(state, contents, version)
            # A parameter that was added after the model was saved gets its default.
            super().__setstate__(_get_default_parameters(type(self)) | state)
            if version < FORMAT_VERSION:
                migrate_estimator(self.__dict__, version, self._migrate)
            if "format_version_" in state:
                self._check_state()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"This saved {type(self).__name__} is damaged: {error}. Fit it again."
            ) from error
        finally:
            self._clear_cache()


def _get_column_labels(table: TableLike) -> list[str] | None:
    return list(map(str, table.labels)) if table.is_frame else None


def _get_default_parameters(estimator_class: type) -> dict[str, Any]:
    parameters = inspect.signature(estimator_class).parameters.values()
    return {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.default is not parameter.empty
    }


def load_with_state(estimator: Any, attributes: dict[str, Any], version: int) -> Any:
    """Return a copy of an unfitted estimator with attributes of format ``version``."""
    attributes = {"skdigest_version_": VERSION, "format_version_": version} | attributes
    names = {"_fitted_attribute_names": sorted(attributes)}
    loaded = object.__new__(type(estimator))
    loaded.__setstate__(vars(estimator) | attributes | names)
    return loaded


def atomic_update(method: Method) -> Method:
    """Validate the parameters before ``method``, and roll back if it raises.

    ``method`` must rebind fitted attributes; changes in place are not rolled back.
    """

    @functools.wraps(method)
    def wrapper(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        parameters = self.get_params(deep=False)
        check_parameters(type(self).__name__, parameters, self._constraints)
        previous_state = dict(vars(self))
        self._clear_cache()
        try:
            with suspend_torch_modes():
                return method(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = previous_state
            raise
        finally:
            self._clear_cache()

    return cast(Method, wrapper)


def atomic_fit(method: Method) -> Method:
    """Like ``atomic_update``, but first delete the attributes of the previous fit."""

    @functools.wraps(method)
    def wrapper(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        retained = {
            name: value
            for name, value in vars(self).items()
            if name not in self._fitted_attribute_names
        }
        self.__dict__ = dict(retained)
        self.format_version_ = FORMAT_VERSION
        self.skdigest_version_ = VERSION
        result = method(self, *args, **kwargs)
        self._fitted_attribute_names = sorted(
            name
            for name, value in vars(self).items()
            if name.endswith("_")
            and (name not in retained or retained[name] is not value)
        )
        return result

    return atomic_update(cast(Method, wrapper))
