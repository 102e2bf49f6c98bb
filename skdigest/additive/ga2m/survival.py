"""GA2M with the parameters and methods of a time to an event."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from skdigest._base.parameters import NONE, RealRange
from skdigest._inputs import read_weights
from skdigest.additive._survival.hazard import BaselineHazard, compute_survival
from skdigest.additive._survival.outcomes import read_outcomes, read_times
from skdigest.additive._survival.statistics import compute_concordance
from skdigest.additive._target import COX_LOSS
from skdigest.additive.ga2m.estimator import GA2M


class GA2MSurvival(GA2M):
    """A glass-box proportional hazards model of the time to an event.

    hazard(t) = baseline(t) · exp(Σ f(xᵢ) + Σ f(xᵢ, xⱼ)). The tables are boosted on
    Cox's partial likelihood, so each is a log hazard ratio that can be plotted, edited
    and exported as SQL. X may hold numbers, text, dates and missing values.

    Parameters
    ----------
    horizon : float, default=None
        The time at which ``validation_`` and the report measure calibration, in days if
        the durations are timedeltas; by default the median of the distinct event times.
        Rows with a shorter follow-up are measured at its end. It has no effect on the
        predictions.
    offset_column : str or int, default=None
        A column of X that is added to the log hazard unchanged, such as another model's
        prediction.
    interactions : "auto", int or list of pairs, default="auto"
        The number of pairs, or the pairs themselves by column name or index.
        ``"auto"`` keeps as many as held-out rows can distinguish from noise.
    max_terms : int, default=None
        The maximum number of terms, counting main effects and pairs. A pair comes with
        the main effects of its features. Other features then have no term at all.
    required_terms : list of columns or pairs, default=None
        Terms that are always kept. A required main effect is fitted first, so it
        takes the effect that it shares with a correlated feature.
    monotonic_cst : dict or list of {-1, 0, 1}, default=None
        The whole model, pairs included, is non-decreasing (1) or non-increasing (-1) in
        these numeric or ordered categorical features.
    smoothness : float, dict or list, default=None
        A positive value makes a numeric feature's curve a penalised spline: 0.6 is
        pyGAM's default, and a huge value gives a line. ``interactions="auto"``
        leaves such features out.
    bin_edges : dict of lists, default=None
        The only cut points of these numeric features. A bin includes its upper edge.
    special_values : dict of lists, or list, default=None
        Codes such as -999, by column or for all numeric columns. Each has its own bin,
        outside the curve and any constraint.
    holidays : list of dates, or mapping from dates to names, default=None
        Such as ``holidays.US()``. Each name that occurs in training gets an effect.
    trend_extrapolation : {"auto", "constant", "linear"}, default="auto"
        How a date's trend continues after the last training date. ``"auto"`` damps its
        slope as far as forecasts within the training period call for.
    summarized : "auto" or bool, default="auto"
        Whether ``sample_weight`` counts the subjects of each row, as in a life table.
        ``"auto"`` detects a table that lists most combinations of X and y once.
    max_bins : int, default=1024
        The maximum number of bins of a numeric feature in a main effect.
    max_pair_bins : int, default=64
        The maximum number of bins of a numeric feature in a pair.
    learning_rate : float in (0, 1], default=0.4
        The fraction of each boosting step that is taken.
    l2_regularization : float, default=15.0
        Each leaf is shrunk as if it had this many more rows with no residual.
    max_iter : int, default=1000
        The maximum number of rounds in each phase of boosting. A round updates every
        term once.
    n_iter_no_change : int, default=6
        A phase ends after this many rounds without a relative gain of ``tol``.
    tol : float, default=0.0001
        The minimum relative decrease of the held-out loss that counts as a gain.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes.
    text_features : "auto", list of str, int or bool, or None, default="auto"
        The columns to read as text; each gets a term of word scores if held-out rows
        support it. ``"auto"`` detects them, and None uses no text.
    shuffle : bool, default=True
        False holds out contiguous blocks, for rows in time order.
    n_jobs : int, default=None
        The number of threads for tables of 100,000 rows or more; by default numba's.
        The model does not depend on it.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    baseline_hazard_ : dict
        The ``"cumulative_hazard"`` of a row whose prediction is 0, from each of the
        event ``"times"`` on; the ``"max_duration"`` in training; and the ``"unit"``,
        which is ``"days"`` for timedeltas and otherwise None. ``recalibrate`` fits it
        again, and the other edits keep it.
    intercept_ : float
        0, as the baseline hazard is that of an average row.
    term_names_ : list of str
        The main effects in column order, those of the dates' calendar parts,
        then the pairs, best first. A feature without effect has a zero term.
    term_features_ : list of tuple of int
        The indices of each term's features.
    term_importances_ : ndarray of shape (n_terms,)
        Each term's mean absolute contribution over the training rows.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's fraction of those; a pair's importance is split evenly.
    term_edges_, term_scores_, term_errors_, term_weights_ : list
        Each term's bin edges per axis and, per bin, its score, the score's jackknife
        standard error and the training weight. Bin 0 holds missing values.
        ``term_table`` gives the same with labels, and ``replace_term`` edits it.
    pair_ranking_ : list of (str, str, float)
        Every pair that was measured, with its FAST gain, best first.
    monotonic_cst_ : dict
        By feature index, the sign of each constraint that the model satisfies.
    validation_ : dict or None
        What ``compute_metrics`` gives for held-out rows: the concordance, the Brier
        score and the calibration at the ``"horizon"``, and the observed and predicted
        survival curves of four ``"risk_groups"``. An edit removes it.
    summarized_ : bool
        Whether the weights were read as counts of subjects.
    edits_ : list of dict
        The edits that were applied after ``fit``.
    loss_, link_ : str
        ``"cox"`` and ``"log_hazard"``.
    n_iter_ : int
        The number of boosting rounds in the model.

    References
    ----------
    Cox, "Regression Models and Life-Tables", Journal of the Royal Statistical Society
    B, 1972.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skdigest import GA2MSurvival
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 3))
    >>> times = rng.exponential(np.exp(-X[:, 0]))
    >>> y = pd.DataFrame({"event": times < 2, "duration": times.clip(max=2)})
    >>> model = GA2MSurvival(random_state=0).fit(X, y)
    >>> model.predict_survival([[0, 0, 0]], times=[0.5, 1]).round(1)
    array([[0.6, 0.4]])
    """

    baseline_hazard_: BaselineHazard
    _constraints = GA2M._constraints | {"horizon": RealRange(0) | NONE}

    def __init__(
        self,
        *,
        horizon: float | None = None,
        offset_column: str | int | None = None,
        interactions: Any = "auto",
        max_terms: int | None = None,
        required_terms: Any = None,
        monotonic_cst: Any = None,
        smoothness: Any = None,
        bin_edges: Any = None,
        special_values: Any = None,
        holidays: Any = None,
        trend_extrapolation: str = "auto",
        summarized: bool | str = "auto",
        max_bins: int = 1024,
        max_pair_bins: int = 64,
        learning_rate: float = 0.4,
        l2_regularization: float = 15.0,
        max_iter: int = 1000,
        n_iter_no_change: int = 6,
        tol: float = 1e-4,
        categorical_features: Any = None,
        text_features: Any = "auto",
        shuffle: bool = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        super().__init__(
            COX_LOSS,
            offset_column=offset_column,
            interactions=interactions,
            max_terms=max_terms,
            required_terms=required_terms,
            monotonic_cst=monotonic_cst,
            smoothness=smoothness,
            bin_edges=bin_edges,
            special_values=special_values,
            holidays=holidays,
            trend_extrapolation=trend_extrapolation,
            summarized=summarized,
            max_bins=max_bins,
            max_pair_bins=max_pair_bins,
            learning_rate=learning_rate,
            l2_regularization=l2_regularization,
            max_iter=max_iter,
            n_iter_no_change=n_iter_no_change,
            tol=tol,
            categorical_features=categorical_features,
            text_features=text_features,
            shuffle=shuffle,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.horizon = horizon

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the main effects, the pairs and the baseline hazard.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            What was known of each row at the start of its duration.
        y : structured array or data frame of n_samples rows
            A frame has the columns ``event`` and ``duration``, and an array has two
            fields of any name in that order. The event is 1 or True, or else the row is
            censored. Durations are numbers, or timedeltas, which are read as days.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of zero is the same as leaving the row out. Weights are relative,
            except in a table that is ``summarized``.
        groups : array-like of shape (n_samples,), default=None
            The entity of each row; the bags then hold out whole entities.
        X_val, y_val, sample_weight_val : like X, y and sample_weight, default=None
            Rows that give ``validation_``, in place of the bags' held-out rows. They
            have no effect on the predictions.

        Returns
        -------
        self
            The fitted estimator.
        """
        return super().fit(
            X,
            y,
            sample_weight,
            groups,
            X_val=X_val,
            y_val=y_val,
            sample_weight_val=sample_weight_val,
        )

    def _check_partition_support(self) -> None:
        raise ValueError(
            "fit_partitions does not support GA2MSurvival as estimator, as Cox's loss "
            "compares each row with all others. Call fit on a sample."
        )

    def predict(self, X: Any) -> np.ndarray:
        """Return the log of each row's hazard relative to the baseline hazard.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher means an earlier event. An average training row has 0.
        """
        return self.raw_score(X)

    def predict_survival(self, X: Any, times: Any) -> np.ndarray:
        """Return the probability that a row has no event up to and including a time.

        After the longest training duration the result is an extrapolation, at the mean
        hazard of the second half of the follow-up.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.
        times : float or array-like of shape (n_times,)
            In the unit of the durations. If those were timedeltas, these are too, or
            they are days.

        Returns
        -------
        ndarray of shape (n_samples, n_times)
            The survival probabilities. A single time gives one column.
        """
        raw_scores = self.raw_score(X)
        baseline = self.baseline_hazard_
        return compute_survival(
            baseline, raw_scores, read_times(times, baseline["unit"])
        )

    def predict_survival_function(self, X: Any) -> np.ndarray:
        """Return each row's survival curve, as scikit-survival's scorers expect it.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of callables, of shape (n_samples,)
            Each maps ``times`` to the row's ``predict_survival``, in their shape.
        """
        curves: list[Callable[[Any], Any]] = [
            partial(_evaluate_curve, self.baseline_hazard_, raw_score)
            for raw_score in self.raw_score(X)
        ]
        return np.array(curves, object)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return Harrell's concordance index.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.
        y : structured array or data frame of n_samples rows
            The events and durations, as in ``fit``.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; a pair has the product of its rows' weights.

        Returns
        -------
        float
            Of the pairs in which one row is known to have had the event first, the
            fraction in which its prediction is higher. Chance is 0.5.
        """
        raw_scores = self.raw_score(X)
        weights = read_weights(sample_weight, len(raw_scores))
        row_mask = weights > 0
        outcomes, _ = read_outcomes(y, row_mask)
        concordance = compute_concordance(
            outcomes, raw_scores[row_mask], weights[row_mask]
        )
        if concordance is None:
            raise ValueError(
                "The concordance is undefined: y has no event that another row "
                "outlives."
            )
        return concordance


def _evaluate_curve(baseline: BaselineHazard, raw_score: float, times: Any) -> Any:
    """Return one row's survival probabilities, in the shape of ``times``."""
    values = read_times(times, baseline["unit"])
    survival = compute_survival(baseline, np.array([raw_score]), values)
    return survival.reshape(np.shape(times))[()]
