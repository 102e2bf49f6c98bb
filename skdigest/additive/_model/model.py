"""A fitted additive model: its state, its predictions, and finding its terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from skdigest._inputs import (
    Table,
    find_class_indices,
    read_numeric_target,
    read_texts,
    read_vector,
    read_weights,
)
from skdigest.additive._losses import LOG_HAZARD_LINK, Loss, apply_inverse_link
from skdigest.additive._model.backtest import Backtest, widen_future_bounds
from skdigest.additive._model.bins import (
    MISSING_LABEL,
    OTHER_LABEL,
    find_special_bins,
    label_numeric_bins,
    label_weekday_bins,
)
from skdigest.additive._model.features import FeatureSchema
from skdigest.additive._model.intervals import (
    ConformalIntervals,
    compute_bounds,
    fit_intervals,
)
from skdigest.additive._model.metrics import (
    ScoredRows,
    ValidationResult,
    compute_validation_result,
)
from skdigest.additive._model.predictor import TermPredictor
from skdigest.additive._model.survival_metrics import compute_survival_validation
from skdigest.additive._model.terms import ModelTerm
from skdigest.additive._model.text import CONSTANT_LABEL, TextScorer
from skdigest.additive._survival.hazard import BaselineHazard
from skdigest.additive._survival.outcomes import check_unit, read_outcomes
from skdigest.additive._target import FixedColumns, LossConfig, check_support
from skdigest.preprocessing.table_encoder import get_schema

# A term's index, its name, or its features by index or name.
TermKey = int | str | Sequence[int | str]


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """link(prediction) = intercept + one table entry per term + any offset.

    ``GA2M`` documents the fields as fitted attributes. ``codes`` are the rows that
    ``encode_table`` returns. Scores have a last axis of classes only if there are more
    than two; otherwise ``intercept`` is a scalar.
    """

    features: FeatureSchema
    feature_bounds: np.ndarray
    special_values: dict[int, np.ndarray]
    monotonic_signs: dict[int, int]
    loss_config: LossConfig
    link: str
    classes: np.ndarray | None
    intercept: np.ndarray
    terms: list[ModelTerm]
    pair_ranking: list[tuple[str, str, float]]
    n_iter: int
    is_summarized: bool
    dropped_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.intp))
    edits: list[dict[str, Any]] = field(default_factory=list)
    validation: ValidationResult | None = None
    intervals: ConformalIntervals | None = None
    backtest: Backtest | None = None
    baseline_hazard: BaselineHazard | None = None

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Build the model from an estimator's parameters and fitted attributes."""
        term_fields = zip(
            state["term_features_"],
            state["term_edges_"],
            state["term_scores_"],
            state["term_errors_"],
            state["term_weights_"],
            strict=True,
        )
        return cls(
            features=FeatureSchema.from_columns(
                get_schema(state["encoder_"]),
                state.get("feature_names_in_"),
                FixedColumns(state["exposure_feature_"], state["offset_feature_"]),
            ),
            feature_bounds=state["feature_bounds_"],
            special_values=state["special_values_"],
            monotonic_signs=state["monotonic_cst_"],
            loss_config=LossConfig(
                state["loss_"],
                state["quantile"],
                state["epsilon"],
                state["power"],
                state["link_"],
                state.get("horizon"),
            ),
            link=state["link_"],
            classes=state.get("classes_"),
            intercept=state["intercept_"],
            terms=list(map(ModelTerm._make, term_fields)),
            pair_ranking=state["pair_ranking_"],
            n_iter=state["n_iter_"],
            is_summarized=state["summarized_"],
            dropped_rows=state["dropped_rows_"],
            edits=state["edits_"],
            validation=state["validation_"],
            intervals=state["intervals_"],
            backtest=state["backtest_"],
            baseline_hazard=state.get("baseline_hazard_"),
        )

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes, except the encoder and the column names."""
        state: dict[str, Any] = {
            "exposure_feature_": self.fixed_columns.exposure,
            "offset_feature_": self.fixed_columns.offset,
            "feature_bounds_": self.feature_bounds,
            "special_values_": self.special_values,
            "monotonic_cst_": self.monotonic_signs,
            "loss_": self.loss_config.name,
            "link_": self.link,
            "intercept_": self.intercept,
            "term_features_": [term.features for term in self.terms],
            "term_edges_": [term.edges for term in self.terms],
            "term_scores_": [term.scores for term in self.terms],
            "term_errors_": [term.errors for term in self.terms],
            "term_weights_": [term.weights for term in self.terms],
            "pair_ranking_": self.pair_ranking,
            "n_iter_": self.n_iter,
            "summarized_": self.is_summarized,
            "dropped_rows_": self.dropped_rows,
            "edits_": self.edits,
            "validation_": self.validation,
            "intervals_": self.intervals,
            "backtest_": self.backtest,
        }
        if self.classes is not None:
            state["classes_"] = self.classes
        if self.baseline_hazard is not None:
            state["baseline_hazard_"] = self.baseline_hazard
        return state

    @property
    def fixed_columns(self) -> FixedColumns:
        """The indices of the exposure and offset columns."""
        return self.features.fixed_columns

    @property
    def is_multiclass(self) -> bool:
        """Whether there are more than two classes."""
        return self.link == "softmax"

    @property
    def is_survival(self) -> bool:
        """Whether the raw score is a log hazard ratio."""
        return self.link == LOG_HAZARD_LINK

    @property
    def n_outputs(self) -> int:
        """The number of raw scores per row."""
        return int(np.size(self.intercept))

    @cached_property
    def loss(self) -> Loss:
        """The loss that the model was fitted with."""
        return self.loss_config.build_loss(self.classes)

    @cached_property
    def term_names(self) -> list[str]:
        """Each term's name: a feature's, or two joined by " & "."""
        return [
            " & ".join(self.features.names[feature] for feature in term.features)
            for term in self.terms
        ]

    @cached_property
    def term_importances(self) -> np.ndarray:
        """Each term's mean absolute contribution over the training rows."""
        importances = np.array([term.compute_importance() for term in self.terms])
        for column, index in self.text_terms.items():
            # A row has many tokens, so the table alone does not give the mean.
            importances[index] *= self.features.get_format(column)["importance_scale"]
        return importances

    @cached_property
    def column_importances(self) -> np.ndarray:
        """Each column's fraction of the terms' importance; a pair's is split evenly."""
        importances = np.zeros(self.features.n_columns)
        for term, importance in zip(self.terms, self.term_importances, strict=True):
            for columns in map(self.features.get_source_columns, term.features):
                importances[columns] += importance / len(term.features) / len(columns)
        return np.asarray(importances / (importances.sum() or 1))

    @cached_property
    def _predictor(self) -> TermPredictor:
        terms = list(self.terms)
        for index in self.text_terms.values():  # the codes hold their contributions
            terms[index].scores.flags.writeable = False
            zeros = np.zeros((2, self.n_outputs))
            terms[index] = terms[index]._replace(edges=[np.empty(0)], scores=zeros)
        return TermPredictor(terms, len(self.features.names), self.n_outputs)

    @cached_property
    def text_terms(self) -> dict[int, int]:
        """By column, the index of each term that has scores of tokens."""
        return {
            term.features[0]: index
            for index, term in enumerate(self.terms)
            if self.features.is_text(term.features[0]) and len(term.edges[0])
        }

    @cached_property
    def text_scorers(self) -> dict[int, TextScorer]:
        """By column, what applies each of ``text_terms``."""
        return {
            column: TextScorer(
                self.features.get_format(column)["tokens"],
                self.features.get_levels(column) or [],
                self.terms[index].scores.reshape(-1, self.n_outputs),
            )
            for column, index in self.text_terms.items()
        }

    def encode_table(self, table: Table) -> np.ndarray:
        """Return the features, then each text column's contribution to each output."""
        schema = self.features.schema
        codes = schema.append_calendar_parts(schema.encode_table(table))
        if not self.features.text_columns:
            return codes
        n_scores = len(self.features.text_columns) * self.n_outputs
        codes = np.hstack([codes, np.zeros((len(codes), n_scores))])
        for column, scorer in self.text_scorers.items():
            texts, row_indices = read_texts(table, column)
            scores = scorer.score_texts(texts)
            codes[:, self._locate_text_scores(column)] = scores[row_indices]
        return codes

    def _locate_text_scores(self, column: int) -> slice:
        position = self.features.text_columns.index(column)
        start = len(self.features.names) + position * self.n_outputs
        return slice(start, start + self.n_outputs)

    def check_no_text_terms(self, method: str) -> None:
        """Reject a model with text in an export that has one table entry per term."""
        for index in set(self.text_terms.values()) & set(self.find_nonzero_terms()):
            name = self.term_names[index]
            raise ValueError(
                f"{method} cannot express the word scores of the text column {name!r}. "
                f"Use to_json, remove them with drop_feature({name!r}), or fit with "
                "text_features=None."
            )

    def compute_contributions(self, codes: np.ndarray) -> np.ndarray:
        """Return each term's scores, shape (n_samples, n_terms, n_outputs)."""
        features = codes[:, : len(self.features.names)]
        contributions = self._predictor.compute_scores(features, by_term=True)
        for column, index in self.text_terms.items():
            contributions[:, index] = codes[:, self._locate_text_scores(column)]
        return contributions

    def sum_terms(self, codes: np.ndarray) -> np.ndarray:
        """Return the sum of the terms' scores, without intercept or offset."""
        features = codes[:, : len(self.features.names)]
        scores = self._predictor.compute_scores(features, by_term=False)
        for column in self.text_terms:
            scores += codes[:, self._locate_text_scores(column)]
        return scores if self.is_multiclass else scores[:, 0]

    def compute_raw_scores(self, codes: np.ndarray) -> np.ndarray:
        """Return the intercept plus all terms and any offset, without exposure."""
        raw_scores = self.sum_terms(codes) + self.intercept
        if self.fixed_columns.offset is not None:
            raw_scores = raw_scores + self.fixed_columns.get_offset(codes)
        return np.asarray(raw_scores)

    def predict_response(self, codes: np.ndarray) -> np.ndarray:
        """Return the class probabilities, or the prediction times any exposure."""
        response = apply_inverse_link(self.link, self.compute_raw_scores(codes))
        if self.fixed_columns.exposure is not None:
            response *= self.fixed_columns.get_exposure(codes)
        return response

    def predict(self, codes: np.ndarray) -> np.ndarray:
        """Return the most probable class, or the predicted value."""
        if self.classes is None:
            return self.predict_response(codes)
        raw_scores = self.compute_raw_scores(codes)
        if self.is_multiclass:
            class_indices = raw_scores.argmax(axis=1)
        else:
            class_indices = (raw_scores > 0).astype(np.intp)
        return np.asarray(self.classes[class_indices])

    def predict_interval(self, codes: np.ndarray, coverage: float) -> np.ndarray:
        """Return the lower and upper bounds of a regression, shape (n_samples, 2)."""
        if self.intervals is None:
            raise ValueError(
                "This model has no held-out errors, as it was edited, fitted on a "
                "summary or saved by 0.1.0. Call recalibrate with new rows."
            )
        predictions = self.predict_response(codes)
        bounds = compute_bounds(self.intervals, codes, predictions, coverage)
        if self.backtest is not None:
            bounds = widen_future_bounds(
                self.backtest, bounds, codes, predictions, coverage, self.special_values
            )
        return bounds.clip(0) if self.link == "log" else bounds

    def list_intervals(self) -> list[ConformalIntervals]:
        """Return the held-out rows' intervals and the backtest's, where present."""
        forward_intervals = self.backtest["intervals"] if self.backtest else None
        return list(filter(None, [self.intervals, forward_intervals]))

    def score_rows(self, codes: np.ndarray, y: Any, sample_weight: Any) -> ScoredRows:
        """Validate a user's y and weights, and score the rows that have weight."""
        weights = read_weights(sample_weight, len(codes))
        # A row with zero exposure has a score of -inf, and carries no information.
        row_mask = (weights > 0) & (self.fixed_columns.get_exposure(codes) > 0)
        if not row_mask.any():
            raise ValueError(
                "No row has both a positive weight and a positive exposure."
            )
        y = self._read_target(y, row_mask)
        codes = codes[row_mask]
        return ScoredRows(codes, self.compute_total_scores(codes), y, weights[row_mask])

    def _read_target(self, y: Any, row_mask: np.ndarray) -> np.ndarray:
        """Return the masked rows of y, as ``ScoredRows`` holds them."""
        if self.baseline_hazard is not None:
            outcomes, unit = read_outcomes(y, row_mask)
            check_unit(unit, self.baseline_hazard["unit"], "y")
            return outcomes
        y = read_vector(y, len(row_mask))[row_mask]
        if self.classes is None:
            return check_support(self.loss, read_numeric_target(y, len(y)))
        return find_class_indices(y, self.classes)

    def compute_total_scores(self, codes: np.ndarray) -> np.ndarray:
        """Return the raw scores plus the logarithm of any exposure."""
        scores = self.sum_terms(codes) + self.intercept
        if self.fixed_columns.indices:
            scores += self.fixed_columns.compute_fixed_scores(codes)
        return np.asarray(scores)

    def measure_rows(self, rows: ScoredRows, source: str) -> ValidationResult:
        """Return the metrics of ``rows``, which ``source`` names."""
        if self.baseline_hazard is not None:
            return compute_survival_validation(
                self.baseline_hazard, self.loss_config.horizon, rows, source
            )
        exposure = self.fixed_columns.get_exposure(rows.codes)
        return compute_validation_result(
            self.loss, self.loss_config, rows, exposure, source
        )

    def record_errors(self, rows: ScoredRows, source: str) -> Self:
        """Return a copy whose validation and intervals come from held-out ``rows``."""
        validation = self.measure_rows(rows, source)
        if self.classes is not None or self.is_survival:
            return replace(self, validation=validation)
        # A feature that the model does not use must not affect the interval widths.
        features = [*self.fixed_columns.indices, *self.count_edges()]
        intervals = fit_intervals(rows, self.link, features)
        return replace(self, validation=validation, intervals=intervals)

    def find_term(self, key: TermKey) -> int:
        """Return the index of a term that is given by index, name or features."""
        if isinstance(key, int | np.integer):
            if 0 <= key < len(self.terms):
                return int(key)
        elif isinstance(key, str):
            if key in self.term_names:
                return self.term_names.index(key)
        else:
            index_by_name: dict[int | str, int] = {
                name: index for index, name in enumerate(self.features.names)
            }
            features = {index_by_name.get(feature, feature) for feature in key}
            for index, term in enumerate(self.terms):
                if set(term.features) == features:
                    return index
        raise ValueError(f"The model has no term {key!r}; see term_names_.")

    def find_terms_using(self, feature: int) -> list[int]:
        """Return the indices of the terms of a feature and of its calendar parts."""
        indices = []
        for index, term in enumerate(self.terms):
            columns = chain(*map(self.features.get_source_columns, term.features))
            if feature in term.features or feature in columns:
                indices.append(index)
        return indices

    def find_nonzero_terms(self) -> list[int]:
        """Return the indices of the terms that have a nonzero score."""
        return [index for index, term in enumerate(self.terms) if term.scores.any()]

    def drop_zero_terms(self) -> Self:
        """Return an equivalent model without the terms whose scores are all zero."""
        return replace(self, terms=[term for term in self.terms if term.scores.any()])

    def count_edges(self) -> dict[int, int]:
        """Return, for each feature that has a term, its largest number of edges."""
        edge_counts: dict[int, int] = {}
        for term in self.terms:
            for feature, edges in zip(term.features, term.edges, strict=True):
                edge_counts[feature] = max(edge_counts.get(feature, 0), len(edges))
        return edge_counts

    def drop_unused_levels(self) -> Self:
        """Return an equivalent model with only the levels that it tells apart."""
        level_counts = self.count_edges()
        for intervals in self.list_intervals():
            # The intervals may distinguish categories that no term does.
            for table in intervals["tables"]:
                feature = table["feature"]
                level_count = int(table["edges"].max(initial=-1)) + 1
                level_counts[feature] = max(level_counts.get(feature, 0), level_count)
        schema = self.features.schema.truncate_levels(level_counts)
        for column in set(self.features.text_columns) - set(self.text_terms):
            schema.categories[column] = []
        return replace(self, features=replace(self.features, schema=schema))

    def label_bins(self, feature: int, edges: np.ndarray) -> list[str]:
        """Return a label for each of the ``len(edges) + 2`` bins of a feature."""
        levels = self.features.get_levels(feature)
        if levels is not None:
            last_label = (
                CONSTANT_LABEL if self.features.is_text(feature) else OTHER_LABEL
            )
            return [MISSING_LABEL, *levels[: len(edges)], last_label]
        kind = self.features.get_kind(feature)
        if kind == "weekday":
            return label_weekday_bins(edges)
        special_bins = find_special_bins(self.special_values, feature, edges)
        return label_numeric_bins(edges, special_bins, is_date=kind == "date")

    def get_classes(self) -> np.ndarray:
        """Return ``classes``, for an operation that only a classifier supports."""
        if self.classes is None:
            raise ValueError(
                "label is only for classifiers, but the loss is "
                f"{self.loss_config.name!r}."
            )
        return self.classes

    def find_class(self, label: Any) -> int:
        """Return the index of a class; of two classes, None selects the second."""
        classes = self.get_classes().tolist()
        if label is None and len(classes) == 2:
            return 1
        if label not in classes:
            raise ValueError(f"label must be one of {classes}; got {label!r}.")
        return int(classes.index(label))
