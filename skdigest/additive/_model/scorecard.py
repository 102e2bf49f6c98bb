"""Convert a model's terms to integer points, or to multiplicative relativities."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skdigest._base.parameters import RealRange, check_parameters
from skdigest.additive._model.bins import compute_special_edges
from skdigest.additive._model.explanations import build_term_table
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._model.terms import ModelTerm

BASE_LABEL = "(base)"
_BIN_COLUMNS = ("bin", "lower", "upper", "bin_2", "lower_2", "upper_2")
_SCALE_CONSTRAINTS = {
    "points": RealRange(-np.inf),
    "odds": RealRange(0),
    "points_to_double": RealRange(0),
}


class PointScale(NamedTuple):
    """The parameters of ``GA2M.scorecard``."""

    points: float
    odds: float
    points_to_double: float

    @property
    def points_per_log_odds(self) -> float:
        """The points lost when the log-odds of the second class rise by 1."""
        return float(self.points_to_double / np.log(2))


def build_scorecard(model: AdditiveModel, scale: PointScale) -> dict[str, np.ndarray]:
    """Return the columns that ``GA2M.scorecard`` documents."""
    model.check_no_text_terms("scorecard")
    if model.link == "log" or model.is_survival:
        table = _concatenate_term_tables(_rebase_on_modal_bins(model))
        table["relativity"] = np.exp(table.pop("score"))
    else:
        table = _concatenate_term_tables(_convert_to_points(model, scale))
        table["points"] = table.pop("score").astype(int)
    return table


def compute_points(
    model: AdditiveModel, codes: np.ndarray, scale: PointScale
) -> np.ndarray:
    """Return each row's total points, including those of any offset."""
    model.check_no_text_terms("points")
    point_model = _convert_to_points(model, scale)
    offset = model.fixed_columns.get_offset(codes)
    offset_points = np.round(-scale.points_per_log_odds * offset)
    totals = point_model.intercept + point_model.sum_terms(codes) + offset_points
    return np.asarray(totals, int)


def _convert_to_points(model: AdditiveModel, scale: PointScale) -> AdditiveModel:
    """Return a model whose intercept and scores are rounded points."""
    check_parameters("scorecard", scale._asdict(), _SCALE_CONSTRAINTS)
    if model.link != "logit":
        raise ValueError(
            "Points are for two classes, and relativities for a log link; this model "
            f"has the link {model.link!r}. Use term_table instead."
        )
    factor = scale.points_per_log_odds
    base_points = scale.points - factor * (np.log(scale.odds) + model.intercept)
    terms = []
    for term in model.drop_zero_terms().terms:
        exact_points = -factor * term.scores
        rounded_points = np.round(exact_points)
        # The base absorbs the mean rounding error.
        base_points += np.average(exact_points - rounded_points, weights=term.weights)
        terms.append(_merge_equal_bins(model, term, rounded_points))
    return replace(model, intercept=np.round(base_points), terms=terms)


def _merge_equal_bins(
    model: AdditiveModel, term: ModelTerm, points: np.ndarray
) -> ModelTerm:
    """Return a term of ``points`` in which equal adjacent numeric bins are merged."""
    edges = list(term.edges)
    weights = term.weights
    for axis, feature in enumerate(term.features):
        if model.features.get_levels(feature) is not None:
            continue
        points_by_bin = points.swapaxes(0, axis).reshape(points.shape[axis], -1)
        keep_edge = np.diff(points_by_bin[1:], axis=0).any(axis=1)
        special_values = model.special_values.get(feature, np.empty(0))
        keep_edge |= np.isin(edges[axis], compute_special_edges(special_values))
        # The missing bin and the first ordinary bin have no lower edge.
        first_bins = np.flatnonzero(np.append([True, True], keep_edge))
        points = points.take(first_bins, axis)
        weights = np.add.reduceat(weights, first_bins, axis)
        edges[axis] = edges[axis][keep_edge]
    return ModelTerm(term.features, edges, points, np.zeros_like(points), weights)


def _rebase_on_modal_bins(model: AdditiveModel) -> AdditiveModel:
    """Return an equivalent model in which each main effect's heaviest bin scores 0."""
    terms = []
    base_scores = []
    for term in model.drop_zero_terms().terms:
        base_score = 0 if term.is_pair else term.scores[term.weights.argmax()]
        terms.append(term._replace(scores=term.scores - base_score))
        base_scores.append(base_score)
    return replace(model, intercept=model.intercept + sum(base_scores), terms=terms)


def _concatenate_term_tables(model: AdditiveModel) -> dict[str, np.ndarray]:
    """Return a row for the intercept, followed by the rows of all term tables."""
    term_tables = [
        {"term": np.array([BASE_LABEL], object), "score": np.array([model.intercept])}
    ]
    for index, name in enumerate(model.term_names):
        term_table = build_term_table(model, index)
        term_table["term"] = np.full(len(term_table["score"]), name, object)
        term_tables.append(term_table)
    table = {}
    for column in ("term", *_BIN_COLUMNS, "weight", "score"):
        filler = np.array("", object) if column.startswith("bin") else np.array(np.nan)
        table[column] = np.concatenate(
            [part.get(column, filler.repeat(len(part["term"]))) for part in term_tables]
        )
    return table
