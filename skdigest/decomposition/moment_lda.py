"""Topics by the method of moments."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import NONE, IntegerRange, RealRange, make_rng
from skdigest._base.progress import track_progress
from skdigest._inputs import read_weights
from skdigest.decomposition._topics.counts import CountInputMixin, set_count_tags
from skdigest.decomposition._topics.cumulants import estimate_topics
from skdigest.decomposition._topics.variational_em import LDAModel, fit_variational_em

# A memory and time bound: the cumulant slices contain n_topics³ numbers.
MAX_TOPICS = 300


class MomentLDA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CountInputMixin):
    """Latent Dirichlet allocation, initialised from cumulants, not at random.

    The topics come from a joint diagonalisation of the counts' second and third
    cumulants (discrete ICA), which has no poor local optima. A few passes of
    variational EM then refine them. X contains raw counts, not TF-IDF.

    Parameters
    ----------
    n_components : int, default=10
        The number of topics, at most 300.
    doc_topic_prior : float, default=None
        The Dirichlet prior on a document's proportions; None is 1 / n_components.
    topic_word_prior : float, default=None
        Added to each word's count in each topic; None is 1 / n_components.
    max_iter : int, default=10
        Passes of EM; 0 keeps the topics of the cumulants.
    random_state : int, numpy generator or None, default=None
        Used only if the cumulants identify fewer than ``n_components`` topics.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features_in_)
        Each word's count in each topic, plus the prior. The largest topic is first.
    doc_topic_prior_, topic_word_prior_ : float
        The priors that were used.
    n_iter_ : int
        The passes of EM.

    References
    ----------
    Podosinnikova, Bach and Lacoste-Julien, "Rethinking LDA: Moment Matching for
    Discrete ICA", NeurIPS 2015.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest import MomentLDA
    >>> rng = np.random.default_rng(0)
    >>> topics = np.array([[0.5, 0.5, 0, 0], [0, 0, 0.2, 0.8]])
    >>> X = rng.poisson(rng.gamma(0.3, [90, 60], (2000, 2)) @ topics)
    >>> counts = MomentLDA(2).fit(X).components_
    >>> (counts / counts.sum(axis=1, keepdims=True)).round(1)
    array([[0.5, 0.5, 0. , 0. ],
           [0. , 0. , 0.2, 0.8]])
    """

    _constraints = {
        "n_components": IntegerRange(1, MAX_TOPICS),
        "doc_topic_prior": RealRange(0) | NONE,
        "topic_word_prior": RealRange(0) | NONE,
        "max_iter": IntegerRange(0),
    }

    def __init__(
        self,
        n_components: int = 10,
        *,
        doc_topic_prior: float | None = None,
        topic_word_prior: float | None = None,
        max_iter: int = 10,
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.n_components = n_components
        self.doc_topic_prior = doc_topic_prior
        self.topic_word_prior = topic_word_prior
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the topics.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_documents, n_words)
            Word counts.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        counts = self._validate_fit_counts(X)
        if counts.shape[0] < 3:
            raise ValueError(
                f"MomentLDA needs 3 documents or more; got n_samples={counts.shape[0]}."
            )
        initial_topics = self._initialize_topics(counts)
        title = type(self).__name__
        with track_progress(
            self.verbose, title, self.max_iter, "pass"
        ) as update_progress:
            model = fit_variational_em(
                counts,
                initial_topics,
                doc_topic_prior=self.doc_topic_prior or 1 / self.n_components,
                topic_word_prior=self.topic_word_prior or 1 / self.n_components,
                n_iter=self.max_iter,
                update_progress=update_progress,
            )
        self._store_state(model.to_state())
        return self

    def _initialize_topics(self, counts: sparse.csr_array) -> np.ndarray:
        """Return word distributions, shape (n_components, n_words)."""
        topics = estimate_topics(counts, self.n_components)
        n_missing = self.n_components - len(topics)
        if not n_missing:
            return topics
        warnings.warn(
            f"The cumulants show only {len(topics)} topics, so {n_missing} of "
            f"n_components={self.n_components} are initialised at random. Lower "
            "n_components, and pass raw counts, not TF-IDF.",
            ConvergenceWarning,
            stacklevel=5,
        )
        rng = make_rng(self.random_state)
        noise = rng.exponential(size=(n_missing, counts.shape[1]))
        random_counts = counts.sum(axis=0) * noise
        random_topics = random_counts / random_counts.sum(axis=1, keepdims=True)
        return np.vstack([topics, random_topics])

    def transform(self, X: Any, *, normalize: bool = True) -> np.ndarray:
        """Return how much of each document belongs to each topic.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_documents, n_words)
            Word counts.
        normalize : bool, default=True
            Whether to give proportions that sum to 1, or else numbers of words.

        Returns
        -------
        ndarray of shape (n_documents, n_components)
            The topics are in the order of ``components_``.
        """
        counts = self._validate_counts(X)
        posteriors = self._model.infer_posteriors(counts)
        if normalize:
            return np.asarray(posteriors / posteriors.sum(axis=1, keepdims=True))
        return posteriors

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the variational bound on the log-likelihood, given the topics.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_documents, n_words)
            Word counts.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            Summed over the documents, in nats. Higher is better.
        """
        counts = self._validate_counts(X)
        bounds = self._model.compute_lower_bounds(counts)
        return float(bounds @ read_weights(sample_weight, len(bounds)))

    def perplexity(self, X: Any) -> float:
        """Return the perplexity of documents under the topics.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_documents, n_words)
            Word counts.

        Returns
        -------
        float
            exp(−score per word). Lower is better.
        """
        counts = self._validate_counts(X)
        if not counts.nnz:
            raise ValueError("Every count in X is zero.")
        bounds = self._model.compute_lower_bounds(counts)
        return float(np.exp(-bounds.sum() / counts.sum()))

    @property
    def _model(self) -> LDAModel:
        return self._get_cached(lambda: LDAModel.from_state(vars(self)))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        return set_count_tags(super().__sklearn_tags__())
