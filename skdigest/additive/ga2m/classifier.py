"""GA2M with the parameters of a classification."""

from typing import Any

from skdigest._estimators.classifiers import AccuracyMixin
from skdigest.additive.ga2m.estimator import GA2M


class GA2MClassifier(AccuracyMixin, GA2M):
    """A glass-box classifier: one lookup table per feature, and one per pair.

    The log-odds are an intercept plus the tables' scores, so each table can be plotted,
    edited and exported as SQL. X may hold numbers, text, dates and missing values.

    Parameters
    ----------
    offset_column : str or int, default=None
        A column of X that is added to the raw score unchanged, such as another model's
        log-odds. Not for more than two classes.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class's rows. ``"balanced"`` gives all classes the same
        total.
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
        these numeric or ordered categorical features. Not for more than two classes.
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
        Whether each row aggregates as many observations as its weight or exposure says.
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
    intercept_ : float, or ndarray for more than two classes
        The raw score of an average row.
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
    summarized_ : bool
        Whether the table was treated as a summary.
    dropped_rows_ : ndarray of int
        The indices of the rows that were left out for an extreme target, which only
        the squared error does.
    validation_ : dict or None
        What ``compute_metrics`` gives for held-out rows. An edit removes it.
    edits_ : list of dict
        The edits that were applied after ``fit``.
    loss_, link_ : str
        The loss that was used, and its link function.
    classes_ : ndarray
        The class labels, sorted.
    n_iter_ : int
        The number of boosting rounds in the model.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from skdigest import GA2MClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> GA2MClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        *,
        offset_column: str | int | None = None,
        class_weight: Any = None,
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
            "log_loss",
            class_weight=class_weight,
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
