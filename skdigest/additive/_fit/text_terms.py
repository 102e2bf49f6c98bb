"""Fit a term for each text column that held-out rows support.

The token scores are fitted beside coarse main effects of the other features, so they
do not take over those effects. Boosting then starts from each row's held-out text
score, which keeps its own held-out errors unbiased.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skdigest._inputs import MISSING_TOKEN
from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._fit.options import ColumnResolver, FitOptions
from skdigest.additive._fit.rows import TrainingRows
from skdigest.additive._fit.selection import TermConstraints
from skdigest.additive._fit.text_ridge import RidgeFit, RidgeSolver
from skdigest.additive._fit.text_rows import (
    TextColumns,
    TokenizedColumn,
    split_text_rows,
)
from skdigest.additive._fit.training import TrainingData, split_into_folds
from skdigest.additive._model.features import FeatureSchema
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._model.terms import ModelTerm
from skdigest.additive._model.text import rank_tokens
from skdigest.additive._target import Target

# Text needs a held-out gain of this many standard errors.
MIN_Z_SCORE = 2.0
# Categories are replaced by their tokens, and so lose their pairs and exports, only for
# a clearer gain that is also this fraction of the loss.
MIN_CATEGORY_Z_SCORE = 3.0
MIN_CATEGORY_GAIN = 0.01
# The other features' bins, and the penalties in rows of those and of the intercept.
MAX_COARSE_BINS = 32
BIN_PENALTY = 3.0
INTERCEPT_PENALTY = 1e-3


class TextTerm(NamedTuple):
    """A fitted term, its tokens, and its contribution to each distinct text."""

    term: ModelTerm
    vocabulary: list[str]
    contributions: np.ndarray
    importance: float


@dataclass(frozen=True)
class TextFit:
    """The supported terms by column, and their sum in each row's held-out bag.

    ``features`` marks which columns are text. ``held_out_scores`` has shape
    (n_rows, n_outputs), in the units of ``target``, which is the rows' target before
    those scores are subtracted.
    """

    features: FeatureSchema
    columns: TextColumns
    terms: dict[int, TextTerm]
    held_out_scores: np.ndarray
    target: Target

    def require_terms(self, constraints: TermConstraints) -> TermConstraints:
        """Reserve a term for each supported column; boosting leaves it at zero."""
        required = [*constraints.required, *((column,) for column in self.terms)]
        return replace(constraints, required=list(dict.fromkeys(required)))

    def insert_terms(
        self, model: AdditiveModel, held_out_scores: np.ndarray, target: Target
    ) -> tuple[AdditiveModel, np.ndarray]:
        """Put the terms into a boosted model, and add them to its held-out scores."""
        if not self.terms:
            return model, held_out_scores
        schema = model.features.schema
        formats = list(schema.formats)
        categories = list(schema.categories)
        terms = {term.features: term for term in model.terms}
        for column, text in self.terms.items():
            terms[column,] = text.term
            categories[column] = text.vocabulary
            scale = text.importance / (text.term.compute_importance() or 1)
            formats[column] = formats[column] | {"importance_scale": scale}
        schema = replace(schema, formats=formats, categories=categories)
        features = replace(model.features, schema=schema)
        model = replace(model, features=features, terms=list(terms.values()))
        if not target.is_discrete:  # otherwise the scores include them
            held_out_scores = (
                held_out_scores + target.scale * self.held_out_scores[:, 0]
            )
        return model, held_out_scores

    def append_scores(self, codes: np.ndarray) -> np.ndarray:
        """Return the training rows as ``AdditiveModel.encode_table`` would."""
        blocks = []
        for j in self.features.text_columns:
            if j in self.terms:
                blocks.append(self.terms[j].contributions[self.columns[j].text_indices])
            else:
                blocks.append(np.zeros((len(codes), self.held_out_scores.shape[1])))
        return np.hstack([codes, *blocks]) if blocks else codes


def fit_text_terms(
    data: TrainingData,
    codes: np.ndarray,
    source_columns: TextColumns,
    resolver: ColumnResolver,
    options: FitOptions,
    rng: np.random.Generator,
    update_progress: Callable[[], object],
) -> tuple[TrainingRows, TextFit]:
    """Assign the rows to folds and fit any text; return what is left for boosting."""
    features = resolver.features
    if not features.schema.text_columns:
        rows = split_into_folds(data, codes, options.shuffle, rng)
        return rows, TextFit(features, {}, {}, np.zeros((0, 0)), rows.target)

    constraints = resolver.read_term_constraints(options, range(len(features.names)))
    rows, columns = split_text_rows(data, codes, source_columns, options.shuffle, rng)
    solver = RidgeSolver(rows.target, rows.folds, update_progress)
    fit, blocks = _select_columns(solver, rows, columns, features, constraints)
    has_replaced_levels = not all(map(features.is_text, blocks))
    features = _mark_text_columns(features, blocks)
    if has_replaced_levels:  # their indicators are part of ``fit``
        columns = {j: columns[j] for j in blocks}
        fit, blocks = _select_columns(solver, rows, columns, features, constraints)

    terms = {}
    held_out_scores = np.zeros((len(rows.folds), fit.coefficients.shape[1]))
    for j, block in blocks.items():
        terms[j], scores = _build_term(j, columns[j], fit.coefficients[block], rows)
        held_out_scores += scores
    rows.codes[:, features.text_columns] = np.nan
    text = TextFit(features, source_columns, terms, held_out_scores, rows.target)
    if terms:
        rows = rows._replace(target=_subtract_scores(rows.target, held_out_scores))
    return rows, text


def _subtract_scores(target: Target, scores: np.ndarray) -> Target:
    """Return the target that is left if ``scores`` are part of the raw scores."""
    if target.loss.link != "softmax":
        scores = scores[:, 0]
    if target.is_discrete:
        offset = scores if target.offset is None else scores + target.offset
        return target._replace(offset=offset)
    if target.loss.link == "log":
        factors = np.exp(scores)
        weights = target.weights * factors**target.loss.degree
        return target._replace(y=target.y / factors, weights=weights)
    return target._replace(y=target.y - scores)


def _select_columns(
    solver: RidgeSolver,
    rows: TrainingRows,
    columns: TextColumns,
    features: FeatureSchema,
    constraints: TermConstraints,
) -> tuple[RidgeFit, dict[int, slice]]:
    """Add the columns in turn; return the model, and each kept one's coefficients."""
    indicators = _encode_coarse_bins(rows.codes, features)
    penalties = np.append(INTERCEPT_PENALTY, [BIN_PENALTY] * (indicators.shape[1] - 1))
    fit = solver.fit_indicators(indicators, penalties)
    blocks: dict[int, slice] = {}
    for j, column in columns.items():
        is_required = (j,) in constraints.required
        n_terms = len({*constraints.required, *((i,) for i in [*blocks, j])})
        has_words = set(column.vocabulary) - {MISSING_TOKEN}
        if not has_words or n_terms > (constraints.max_terms or np.inf):
            continue
        membership = _to_indicators(column.text_indices, column.matrix.shape[0])
        scaled = column.matrix @ sparse.diags_array(column.prior_scales)
        candidate = solver.fit_block(fit, membership, scaled)
        is_text = features.is_text(j)
        if (is_required and is_text) or _has_support(fit, candidate, is_text):
            blocks[j] = slice(len(fit.coefficients), len(candidate.coefficients))
            fit = candidate
    return fit, blocks


def _has_support(fit: RidgeFit, candidate: RidgeFit, is_text: bool) -> bool:
    """Return whether ``candidate`` has a clearly lower held-out loss than ``fit``."""
    gains = fit.losses - candidate.losses
    standard_error = gains.std() / np.sqrt(len(gains))
    if is_text:
        return bool(gains.mean() > MIN_Z_SCORE * standard_error)
    min_gain = MIN_CATEGORY_GAIN * fit.losses.mean()
    return bool(gains.mean() > max(MIN_CATEGORY_Z_SCORE * standard_error, min_gain))


def _encode_coarse_bins(codes: np.ndarray, features: FeatureSchema) -> sparse.csr_array:
    """Return a column of ones, and indicators of each feature's levels or quantiles."""
    n_bins = int(np.clip(np.sqrt(len(codes)) / 4, 4, MAX_COARSE_BINS))
    blocks = [sparse.csr_array(np.ones((len(codes), 1), np.float32))]
    for feature in range(len(features.names)):
        if features.is_text(feature) or not features.is_eligible(feature):
            continue
        values, bins = np.unique(codes[:, feature], return_inverse=True)
        if features.get_levels(feature) is None and len(values) > n_bins:
            counts = np.bincount(bins)
            quantiles = (counts.cumsum() - counts / 2) * n_bins // len(codes)
            bins = np.where(np.isnan(values), n_bins, quantiles).astype(np.intp)[bins]
        blocks.append(_to_indicators(bins, bins.max() + 1))
    return sparse.csr_array(sparse.hstack(blocks, "csr"))


def _to_indicators(indices: np.ndarray, n_values: int) -> sparse.csr_array:
    entries = np.ones(len(indices), np.float32), indices, np.arange(len(indices) + 1)
    return sparse.csr_array(entries, shape=(len(indices), n_values))


def _build_term(
    feature: int, column: TokenizedColumn, coefficients: np.ndarray, rows: TrainingRows
) -> tuple[TextTerm, np.ndarray]:
    """Average the bags; return the term, and each row's centred held-out score."""
    target = rows.target
    text_weights = np.bincount(
        column.text_indices, target.weights, column.matrix.shape[0]
    )
    bag_scores = coefficients * column.prior_scales[:, None, None]
    token_means = text_weights @ column.matrix / text_weights.sum()
    constants = -np.tensordot(token_means, bag_scores, 1)
    held_out_scores = np.zeros((len(rows.folds), bag_scores.shape[1]))
    for bag in range(N_LANES):
        is_held_out = rows.folds == bag
        matrix = column.matrix[column.text_indices[is_held_out]]
        held_out_scores[is_held_out] = matrix @ bag_scores[..., bag] + constants[:, bag]

    # Two further rows: the constant, and zeros in case no missing cell has a score.
    bag_scores = np.concatenate([bag_scores, [constants, np.zeros_like(constants)]])
    scores = target.scale * bag_scores.mean(axis=2)
    errors = target.scale * np.sqrt(N_LANES - 1) * bag_scores.std(axis=2)  # jackknife
    weights = np.append(text_weights @ column.matrix.sign(), [text_weights.sum(), 0])
    contributions = column.matrix @ scores[:-2] + scores[-2]
    importance = np.average(np.abs(contributions).mean(axis=1), weights=text_weights)

    ranking = rank_tokens(scores[:-2], weights[:-2]).tolist()
    words = [index for index in ranking if column.vocabulary[index] != MISSING_TOKEN]
    has_missing = len(words) < len(ranking)
    bins = [column.vocabulary.index(MISSING_TOKEN) if has_missing else -1, *words, -2]
    outputs = slice(None) if target.loss.link == "softmax" else 0
    term = ModelTerm(
        features=(feature,),
        edges=[np.arange(len(words)) + 0.5],
        scores=scores[bins][:, outputs].copy(),
        errors=errors[bins][:, outputs].astype(np.float32),
        weights=weights[bins],
    )
    vocabulary = [column.vocabulary[index] for index in words]
    return TextTerm(term, vocabulary, contributions, float(importance)), held_out_scores


def _mark_text_columns(features: FeatureSchema, kept: Collection[int]) -> FeatureSchema:
    """Make each candidate category text if it is in ``kept``, or else a plain one."""
    schema = features.schema
    formats = list(schema.formats)
    categories = list(schema.categories)
    counts = list(schema.category_counts)
    for j in set(schema.text_columns) - set(features.text_columns):
        formats[j] = dict(formats[j])
        token_kind = formats[j].pop("tokens")
        if j in kept:
            formats[j] = {"kind": "free text", "tokens": token_kind}
            categories[j] = []
            counts[j] = None
    schema = replace(
        schema, formats=formats, categories=categories, category_counts=counts
    )
    return replace(features, schema=schema)
