"""A linear model of an encoded table, and how it is fitted."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skdigest._base.arrays import apply_in_chunks
from skdigest._base.limits import check_input_width
from skdigest._base.parameters import make_rng
from skdigest._base.progress import track_progress
from skdigest._inputs import OneHotEncoding, Table
from skdigest._stats.extremes import find_extreme_rows
from skdigest._stats.subsampling import subsample_rows
from skdigest.linear_model._solver import (
    Family,
    Objective,
    Solution,
    minimize_objective,
)
from skdigest.preprocessing.table_encoder import (
    TableEncoder,
    fit_encoder,
    get_encoding,
    get_schema,
)

# A memory bound: each Hessian takes up to 200 MB.
MAX_COLUMNS = 5000
# The default sample size of a Hessian. More rows make it more precise, and slower.
MIN_HESSIAN_ROWS = 2000
HESSIAN_ROWS_PER_COLUMN = 40
# The columns' mean squares only safeguard the Hessian, so a sample is enough.
MAX_MEAN_SQUARE_ROWS = 20_000
# A memory bound on the encoder's temporary arrays.
CHUNK_ROWS = 256
# Rows with an extreme value are dropped if they raise the other rows' squared error by
# more than this factor.
MAX_ERROR_RATIO = 1.02


@dataclass(frozen=True)
class LinearModel:
    """An encoder, and the coefficients of its standardised columns.

    ``coefficients`` has shape (n_outputs, n_encoded + 1), with the intercept last.
    """

    encoder: TableEncoder
    coefficients: np.ndarray
    dropped_rows: np.ndarray
    n_iter: int

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild the model from an estimator's fitted attributes."""
        return cls(
            encoder=state["encoder_"],
            coefficients=state["weights_"],
            dropped_rows=state["dropped_rows_"],
            n_iter=state["n_iter_"],
        )

    def to_state(self, squeeze_outputs: bool = False) -> dict[str, Any]:
        """Return the fitted attributes, with ``coef_`` in the columns' original units.

        ``squeeze_outputs`` removes the axis of outputs from ``coef_`` and
        ``intercept_``.
        """
        encoding = get_encoding(self.encoder)
        numeric_means = encoding.mean[encoding.schema.numeric_columns]
        slopes = self.coefficients[:, :-1] / _get_column_scales(encoding)
        offsets = slopes[:, : len(numeric_means)] @ numeric_means
        intercepts = self.coefficients[:, -1] - offsets
        return {
            "encoder_": self.encoder,
            "weights_": self.coefficients,
            "dropped_rows_": self.dropped_rows,
            "n_iter_": self.n_iter,
            "coef_": slopes[0] if squeeze_outputs else slopes,
            "intercept_": intercepts[0] if squeeze_outputs else intercepts,
        }

    def rescale_scores(self, scale: float, shift: float) -> Self:
        """Return a model whose scores are ``scale * scores + shift``."""
        coefficients = scale * self.coefficients
        coefficients[:, -1] += shift
        return replace(self, coefficients=coefficients)

    def compute_scores(self, codes: np.ndarray) -> np.ndarray:
        """Return the linear predictor, shape (n_rows, n_outputs)."""
        encoding = get_encoding(self.encoder)
        slopes = self.coefficients[:, :-1].T
        intercepts = self.coefficients[:, -1]

        def score_chunk(chunk: np.ndarray) -> np.ndarray:
            return np.asarray(encoding.to_model_inputs(chunk) @ slopes + intercepts)

        return apply_in_chunks(score_chunk, codes, 4 * CHUNK_ROWS)


@dataclass(frozen=True)
class GLMProblem:
    """The targets, shape (n_outputs, n_rows), and the loss of a linear model.

    ``loss_weights`` is ``sample_weight`` times any class weights. ``alpha`` is the L2
    penalty that is added to the mean loss.
    """

    family: Family
    targets: np.ndarray
    sample_weight: np.ndarray
    loss_weights: np.ndarray
    alpha: float

    def select_rows(self, mask: np.ndarray) -> Self:
        """Return the problem on the rows in ``mask``."""
        return replace(
            self,
            targets=self.targets[:, mask],
            sample_weight=self.sample_weight[mask],
            loss_weights=self.loss_weights[mask],
        )


@dataclass(frozen=True)
class NewSampFitter:
    """Fits a ``LinearModel``. The fields are the estimators' parameters."""

    scale: bool
    subsample: int | str
    rank: int | None
    max_iter: int
    tol: float
    categorical_features: Any
    text_features: Any
    random_state: Any
    verbose: Any
    progress_title: str

    def fit(self, table: Table, problem: GLMProblem) -> LinearModel:
        """Fit all rows, or drop those with extreme values if they distort the fit."""
        check_input_width(table.source, MAX_COLUMNS)
        has_weight = problem.sample_weight > 0
        encoder, codes = self._fit_encoder(table, has_weight)
        solution, errors = self._solve_problem(encoder, codes, problem)
        no_rows = np.zeros(0, np.intp)
        model = LinearModel(encoder, solution.coefficients, no_rows, solution.n_iter)

        numeric_columns = get_schema(encoder).numeric_input_columns
        is_extreme = find_extreme_rows(codes, numeric_columns) & has_weight
        is_inlier = has_weight & ~is_extreme
        inlier_weights = problem.loss_weights[is_inlier]
        if not is_extreme.any() or not inlier_weights.any():
            return model

        encoder, codes = self._fit_encoder(table, is_inlier)
        solution, refit_errors = self._solve_problem(
            encoder, codes[is_inlier], problem.select_rows(is_inlier)
        )
        max_error = MAX_ERROR_RATIO * refit_errors @ inlier_weights
        if errors[is_inlier] @ inlier_weights > max_error:
            dropped = np.flatnonzero(is_extreme)
            return LinearModel(encoder, solution.coefficients, dropped, solution.n_iter)
        return model

    def _fit_encoder(
        self, table: Table, training_mask: np.ndarray
    ) -> tuple[TableEncoder, np.ndarray]:
        return fit_encoder(
            table,
            training_mask,
            categorical_features=self.categorical_features,
            text_features=self.text_features,
            max_categories=MAX_COLUMNS,
        )

    def _solve_problem(
        self, encoder: TableEncoder, codes: np.ndarray, problem: GLMProblem
    ) -> tuple[Solution, np.ndarray]:
        """Return the optimum, and each row's squared error under it."""
        encoding = get_encoding(encoder)
        encoding.check_width(MAX_COLUMNS)
        X = apply_in_chunks(encoding.to_model_inputs, codes, CHUNK_ROWS)
        objective = Objective(
            X=X,
            targets=problem.targets,
            weights=problem.loss_weights / problem.loss_weights.sum(),
            penalty=np.append(self._compute_penalty(encoding, X, problem), 0),
            mean_squares=np.square(subsample_rows(X, MAX_MEAN_SQUARE_ROWS)).mean(
                axis=0
            ),
            family=problem.family,
        )
        if isinstance(self.subsample, str):
            sample_size = MIN_HESSIAN_ROWS + HESSIAN_ROWS_PER_COLUMN * X.shape[1]
        else:
            sample_size = self.subsample

        with track_progress(self.verbose, self.progress_title, None, "step") as on_step:
            solution = minimize_objective(
                objective,
                sample_size=sample_size,
                rank=self.rank,
                max_iter=self.max_iter,
                tol=self.tol,
                rng=make_rng(self.random_state),
                on_step=on_step,
            )
        if not solution.has_converged:
            warnings.warn(
                f"The solver did not converge to tol={self.tol} in max_iter="
                f"{self.max_iter} steps. Raise max_iter, or the penalty.",
                ConvergenceWarning,
                stacklevel=7,  # the caller of the estimator's fit
            )
        return solution, objective.compute_squared_errors(solution.coefficients)

    def _compute_penalty(
        self, encoding: OneHotEncoding, X: np.ndarray, problem: GLMProblem
    ) -> np.ndarray:
        """Return the L2 penalty of each standardised column of ``X``."""
        if not self.scale:
            return np.asarray(problem.alpha / _get_column_scales(encoding) ** 2)
        penalty = np.full(encoding.width, float(problem.alpha))
        if np.ptp(problem.sample_weight):
            # The encoder ignores weights. Rescaling by the weighted variance makes a
            # weight of 2 equal to a repeated row.
            n_numeric = len(encoding.schema.numeric_columns)
            numeric = X[:, :n_numeric]
            fractions = problem.sample_weight / problem.sample_weight.sum()
            mean_squares = np.einsum("i,ij,ij->j", fractions, numeric, numeric)
            variances = mean_squares - (fractions @ numeric) ** 2
            penalty[:n_numeric] *= variances.clip(1e-12)
        return penalty


def _get_column_scales(encoding: OneHotEncoding) -> np.ndarray:
    """Return the divisor that standardised each encoded column."""
    numeric_scales = encoding.scale[encoding.schema.numeric_columns]
    scales = np.ones(encoding.width)
    scales[: len(numeric_scales)] = np.where(numeric_scales > 0, numeric_scales, 1)
    return scales
