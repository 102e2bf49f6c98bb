"""The estimator's parameters, and the resolution of those that refer to columns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from skdigest._inputs import NUMBER_KINDS, Column, Table, read_column
from skdigest.additive._fit.selection import TermConstraints
from skdigest.additive._model.features import FeatureSchema


@dataclass(frozen=True)
class FitOptions:
    """The validated parameters that fitting uses. ``GA2M`` documents them."""

    loss: str
    link: str | None
    quantile: float
    epsilon: float
    power: float
    exposure_column: str | int | None
    offset_column: str | int | None
    class_weight: Any
    interactions: Any
    max_terms: int | None
    required_terms: Any
    monotonic_cst: Any
    smoothness: Any
    bin_edges: Any
    special_values: Any
    trend_extrapolation: str
    summarized: bool | str
    max_bins: int
    max_pair_bins: int
    learning_rate: float
    l2_regularization: float
    max_iter: int
    n_iter_no_change: int
    tol: float
    categorical_features: Any
    text_features: Any
    shuffle: bool
    n_jobs: int | None
    horizon: float | None = None

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Take the fields from ``parameters``, and ignore the other entries."""
        names = {field.name for field in fields(cls)} & parameters.keys()
        return cls(**{name: parameters[name] for name in names})

    @property
    def searches_pairs(self) -> bool:
        """Whether ``interactions`` is "auto" or a positive number of pairs."""
        return bool(np.isscalar(self.interactions) and self.interactions != 0)


@dataclass(frozen=True)
class ColumnResolver:
    """Resolves parameters that name columns of ``table`` to feature indices."""

    table: Table
    features: FeatureSchema

    def read_settings(self, parameter: str, value: Any) -> np.ndarray:
        """Expand a number, list or dict to one number per feature; 0 means unset.

        A single number applies to all numeric columns. Calendar parts are never set.
        """
        n_columns = self.features.n_columns
        settings = np.zeros(len(self.features.names))
        if value is None:
            return settings
        if isinstance(value, Real):
            settings[self.features.schema.numeric_columns] = value
            return settings
        if isinstance(value, dict):
            for column, setting in value.items():
                settings[self.table.find_column(column, parameter)] = setting
        elif len(value) == n_columns:
            settings[:n_columns] = value
        else:
            raise ValueError(
                f"{parameter} has {len(value)} entries for {n_columns} columns."
            )
        for feature in np.flatnonzero(settings).tolist():
            is_ordered = "ordered" in self.features.get_format(feature)
            accepts_levels = is_ordered and parameter == "monotonic_cst"
            if self.features.get_levels(feature) and not accepts_levels:
                raise ValueError(
                    f"{parameter} is set for column "
                    f"{self.table.columns[feature].name}, whose categories have no "
                    "order. Pass that column as numbers or, for monotonic_cst, as an "
                    "ordered categorical."
                )
        return settings

    def read_value_lists(self, parameter: str, value: Any) -> dict[int, np.ndarray]:
        """Return sorted finite numbers by feature; a list is for all number columns."""
        if value is None:
            return {}
        fixed_indices = self.features.fixed_columns.indices
        if not isinstance(value, Mapping):
            value = {
                column: value
                for column, kind in enumerate(self.features.schema.kinds)
                if kind in NUMBER_KINDS and column not in fixed_indices
            }
        numbers_by_feature = {}
        for column, values in value.items():
            feature = self._find_feature(parameter, column)
            levels = self.features.get_levels(feature)
            if levels or feature in fixed_indices:
                raise ValueError(
                    f"{parameter} is set for {column!r}, which is not a numeric "
                    "feature of the model."
                )
            if levels is not None:  # the column has only missing values
                continue
            numbers = self._parse_values(f"{column!r} in {parameter}", feature, values)
            if np.isnan(numbers).any():
                raise ValueError(f"{parameter} has a missing value for {column!r}.")
            numbers_by_feature[feature] = numbers[np.isfinite(numbers)]
        return numbers_by_feature

    def read_term_constraints(
        self, options: FitOptions, binned_features: Collection[int]
    ) -> TermConstraints:
        """Resolve ``required_terms``, ``interactions`` and ``max_terms``."""
        terms = []
        preferred = []
        if options.required_terms is not None:
            for term in options.required_terms:
                features = self._find_term("required_terms", term, binned_features)
                terms.append(features)
                preferred += [(feature,) for feature in features]
        if not np.isscalar(options.interactions):
            for term in options.interactions:
                terms.append(self._find_term("interactions", term, binned_features))

        # An ordered set. A pair requires the main effects of its features.
        required: dict[tuple[int, ...], None] = {}
        for features in terms:
            main_effects = [(feature,) for feature in features]
            required |= dict.fromkeys([features, *main_effects])
        if options.max_terms is not None and len(required) > options.max_terms:
            raise ValueError(
                f"max_terms is {options.max_terms}, but {len(required)} terms are "
                "required, counting the main effects of the pairs."
            )
        n_pairs = None
        if isinstance(options.interactions, Integral):
            n_pairs = int(options.interactions)
        return TermConstraints(list(required), preferred, n_pairs, options.max_terms)

    def _find_feature(self, parameter: str, column: Any) -> int:
        """Find a column by name or index, or a calendar part by name."""
        names = self.features.names
        if column in names[self.features.n_columns :]:
            return names.index(column)
        return self.table.find_column(column, parameter)

    def _find_term(
        self, parameter: str, term: Any, binned_features: Collection[int]
    ) -> tuple[int, ...]:
        """Return the sorted features of a column, a pair, or a name like "a & b"."""
        columns: list[Any]
        if isinstance(term, str) and term not in self.table.labels:
            columns = term.split(" & ")
        elif np.isscalar(term):
            columns = [term]
        else:
            columns = list(term)
        features = {self._find_feature(parameter, column) for column in columns}
        allowed_sizes = (2,) if parameter == "interactions" else (1, 2)
        if (
            len(features) != len(columns)
            or len(columns) not in allowed_sizes
            or not features.issubset(binned_features)
        ):
            raise ValueError(
                f"{parameter} has {term!r}, but a pair must be two different columns, "
                "and a term cannot use an exposure, offset or excluded column."
            )
        return tuple(sorted(features))

    def _parse_values(self, description: str, feature: int, values: Any) -> np.ndarray:
        """Return the sorted distinct codes of values of a numeric feature."""
        column_format = self.features.get_format(feature)
        is_calendar_part = self.features.get_calendar_part(feature) is not None
        if is_calendar_part or column_format["kind"] in NUMBER_KINDS:
            column_format = {"kind": "number"}  # the values lack the cells' unit
        column = Column(description, "object", np.array([*values], object))
        return np.unique(read_column(column, column_format, "Pass numbers."))
