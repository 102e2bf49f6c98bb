"""Word vectors that do not encode the frequency of a word."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils import Tags

from skdigest._base.arrays import normalize_rows
from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import (
    AUTO,
    IntegerRange,
    RealRange,
    make_rng,
    resolve_auto,
)
from skdigest._base.progress import track_progress
from skdigest._estimators.word_vectors import BaseWordVectorEstimator
from skdigest._inputs import Ragged, set_document_tags
from skdigest.embedding._adversary import FrequencyAdversary, debias_rare_words
from skdigest.embedding._skip_gram import (
    build_negative_table,
    compute_keep_probabilities,
    train_chunk,
)

# The learning rate decays, and the adversary takes a step, once per chunk. Smaller
# chunks make both smoother, and cost more steps of the adversary.
MAX_CHUNK_WORDS = 100_000
MIN_CHUNKS = 500
# A time budget: max_iter="auto" reads about this many words.
TRAINING_WORDS = 5_000_000


class FrageEmbedding(BaseWordVectorEstimator):
    """Skip-gram word vectors, trained against a frequency adversary (FRAGE).

    In standard skip-gram, rare words cluster in a separate region, whatever their
    meaning. Here a discriminator learns to separate them from frequent words, and all
    vectors are updated so that it fails; they end with norm 1. X holds documents, as
    ``Vocabulary`` takes them.

    Parameters
    ----------
    n_components : int, default=100
        The dimension of a word's vector.
    adversarial_weight : float in [0, 1], default=0.03
        0 is standard skip-gram with negative sampling.
    frequent_share : float, default=0.2
        The fraction of the vocabulary that counts as frequent.
    window : int, default=5
        The maximum number of words on each side that count as neighbours.
    n_negatives : int, default=5
        The random words that each pair of neighbours is contrasted with.
    subsample : float, default=0.001
        Words with a larger frequency in the corpus are subsampled; 0 keeps all.
    min_count : int or "auto", default="auto"
        Rarer words are left out. ``"auto"`` is 5, or 2 in a small or sparse corpus.
    max_words : int, default=None
        The maximum size of the vocabulary; the most frequent words are kept.
    tokenizer : callable, default=None
        Splits a string into words; by default as ``Vocabulary`` does.
    max_iter : "auto" or int, default="auto"
        Passes over the corpus: by default 5, and up to 50 below a million words.
    learning_rate : float, default=0.025
        The first step size, which decays linearly to 0.
    n_jobs : int, default=None
        Threads; None is one. Several share the vectors without locks, so the result
        then varies from run to run, whatever ``random_state``.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    vocabulary_ : dict
        Each word's row in ``embedding_``, by decreasing frequency.
    embedding_ : ndarray of shape (n_words, n_components)
        The word vectors.
    n_iter_ : int
        The passes over the corpus.
    encoder_ : Vocabulary
        How documents are read.

    References
    ----------
    Gong, He, Tan, Qin, Wang and Liu, "FRAGE: Frequency-Agnostic Word
    Representation", NeurIPS 2018.

    Examples
    --------
    >>> from skdigest import FrageEmbedding
    >>> documents = ["cats drink milk", "kittens drink milk", "cars burn fuel"] * 50
    >>> model = FrageEmbedding(8, subsample=0, random_state=0).fit(documents)
    >>> model.most_similar("cats")[0][0]
    'kittens'
    """

    _constraints = {
        "adversarial_weight": RealRange(0, 1, brackets="[]"),
        "frequent_share": RealRange(0, 1),
        "window": IntegerRange(1),
        "min_count": IntegerRange(1) | AUTO,
        "n_negatives": IntegerRange(1),
        "subsample": RealRange(0, 1, brackets="[]"),
        "max_iter": IntegerRange(1) | AUTO,
    }

    def __init__(
        self,
        n_components: int = 100,
        *,
        adversarial_weight: float = 0.03,
        frequent_share: float = 0.2,
        window: int = 5,
        n_negatives: int = 5,
        subsample: float = 1e-3,
        min_count: int | str = "auto",
        max_words: int | None = None,
        tokenizer: Callable[[str], Iterable[str]] | None = None,
        max_iter: int | str = "auto",
        learning_rate: float = 0.025,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.n_components = n_components
        self.adversarial_weight = adversarial_weight
        self.frequent_share = frequent_share
        self.window = window
        self.n_negatives = n_negatives
        self.subsample = subsample
        self.min_count = min_count
        self.max_words = max_words
        self.tokenizer = tokenizer
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a vector for each word.

        Parameters
        ----------
        X : iterable of str or of lists of str
            The documents.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        corpus = self._fit_vocabulary(X)
        rng = make_rng(self.random_state)
        default_n_epochs = np.clip(TRAINING_WORDS // len(corpus.values), 5, 50)
        n_epochs = int(resolve_auto(self.max_iter, default_n_epochs))
        with np.errstate(over="ignore", invalid="ignore"):
            embedding = self._train_embedding(corpus, n_epochs, rng)
        if not np.abs(embedding).max() < 1e6:  # also true for NaN
            raise FloatingPointError(
                f"Training diverged. Lower learning_rate={self.learning_rate}."
            )
        if self.adversarial_weight:
            # The norm of a vector encodes the frequency of its word.
            embedding = normalize_rows(embedding)
            debias_rare_words(
                embedding, self.frequent_share, self.adversarial_weight, rng
            )
        self._store_state({"embedding_": embedding, "n_iter_": n_epochs})
        return self

    def _train_embedding(
        self, corpus: Ragged, n_epochs: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Alternate skip-gram and adversary steps; return the input vectors."""
        counts = self.encoder_.counts_
        uniforms = rng.random((len(counts), self.n_components), np.float32)
        input_vectors = (2 * uniforms - 1) / np.float32(self.n_components)
        output_vectors = np.zeros_like(input_vectors)
        negative_table = build_negative_table(counts)
        keep_probabilities = compute_keep_probabilities(counts, self.subsample)
        adversary = FrequencyAdversary(input_vectors, self.frequent_share)

        n_tokens = len(corpus.values)
        chunk_size = int(
            np.clip(n_tokens * n_epochs // MIN_CHUNKS, 1000, MAX_CHUNK_WORDS)
        )
        # Shuffle the chunks in each epoch, as a corpus is often sorted by topic.
        offsets = np.arange(0, n_tokens, chunk_size)
        chunk_starts = np.concatenate(
            [rng.permutation(offsets) for _ in range(n_epochs)]
        )
        n_steps = len(chunk_starts)
        seeds = rng.integers(2**63, size=n_steps)

        def run_step(step: int) -> None:
            step_rng = np.random.default_rng(seeds[step])
            start = chunk_starts[step]
            word_ids = corpus.values[start : start + chunk_size]
            draws = step_rng.random(len(word_ids), np.float32)
            retained = np.flatnonzero(draws < keep_probabilities[word_ids])
            document_ids = corpus.starts.searchsorted(start + retained, "right")
            windows = step_rng.integers(1, self.window + 1, len(retained))
            table_indices = step_rng.integers(
                len(negative_table), size=(len(retained), self.n_negatives)
            )
            train_chunk(
                input_vectors,
                output_vectors,
                word_ids[retained],
                document_ids,
                windows,
                negative_table[table_indices],
                np.float32(self.learning_rate * (1 - step / n_steps)),
            )
            if self.adversarial_weight:
                adversary.step(self.adversarial_weight)

        title = type(self).__name__
        with track_progress(self.verbose, title, n_steps, "chunk") as update_progress:
            pool = ThreadPoolExecutor(effective_n_jobs(self.n_jobs or 1))
            try:
                for _ in pool.map(run_step, range(n_steps)):
                    update_progress()
            finally:
                pool.shutdown(cancel_futures=True)
        return np.asarray(input_vectors)

    def transform(self, X: Any) -> np.ndarray:
        """Return a vector of unit length for each document.

        It is a mean of the words' vectors, in which frequent words have less weight.
        An unknown word gets the vectors of words with similar character n-grams.

        Parameters
        ----------
        X : iterable of str or of lists of str
            The documents.

        Returns
        -------
        ndarray of shape (n_documents, n_components)
            Zeros, with a warning, for a document with no known or similar word.
        """
        return self._word_vectors.transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return how often nearby words have a larger cosine than random ones.

        Parameters
        ----------
        X : iterable of str or of lists of str
            The documents.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            A probability, where 0.5 is chance.
        """
        return self._word_vectors.score(X, sample_weight)

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    def __sklearn_tags__(self) -> Tags:
        return set_document_tags(super().__sklearn_tags__())
