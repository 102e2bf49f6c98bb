"""Select the number of dimensions by PIP loss."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.arrays import to_dense
from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import (
    AUTO,
    BOOLEAN,
    COLUMN,
    NONE,
    IntegerRange,
    ListOf,
    Options,
    RealRange,
    check_parameters,
    resolve_auto,
)
from skdigest._estimators.tables import BaseTableEstimator
from skdigest._estimators.word_vectors import BaseWordVectorEstimator
from skdigest._inputs import (
    Table,
    decorrelate_text_columns,
    is_text,
    read_matrix,
    set_document_tags,
)
from skdigest.decomposition._migrations import migrate_selector
from skdigest.decomposition._pip.answer_scales import infer_answer_scales
from skdigest.decomposition._pip.corpus_model import CorpusModel, fit_corpus
from skdigest.decomposition._pip.dimension import MAX_COMPONENTS, DimensionRule
from skdigest.decomposition._pip.loading_table import build_loading_table
from skdigest.decomposition._pip.loss import simulate_loss_curve
from skdigest.decomposition._pip.matrix_fitting import fit_matrix
from skdigest.decomposition._pip.matrix_model import (
    MatrixModel,
    is_sparse_without_nan,
    make_indicator_encoding,
)


class PIPDimensionSelector(BaseWordVectorEstimator, BaseTableEstimator):
    """Principal components, or word vectors, with an automatically selected dimension.

    A matrix is modelled as a signal plus noise. The Pairwise Inner Product (PIP) loss
    measures how far the rows' embedding in k dimensions is from that of the signal
    alone. Too few dimensions lose signal and too many add noise; the k that minimises
    the loss is selected, from 1 to 1,000. A matrix's weaker factors are retained too,
    if a spectral gap separates them from the noise or each has three columns of its
    own. Binary and ordinal items are judged by their latent correlations.

    X is a table, a sparse matrix, or documents as ``Vocabulary`` takes them. A table
    may have missing values and categories; its matrix has an indicator for each
    category. For documents, the matrix describes which words occur together.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of components, up to 1,000. An integer replaces the selected
        ``n_factors_``, and changes nothing else.
    signal : {"auto", "word2vec", "glove", "lsa"}, default="auto"
        For documents: the pairs' pointwise mutual information (PMI), their
        log(1 + count), or their positive PMI. ``"auto"`` takes a matrix as it is, and
        means ``"lsa"`` for documents.
    alpha : float in [0, 1], default=0.5
        The loss compares embeddings U·S^alpha. Word vectors have this exponent too;
        for a matrix, it affects only the selection of k.
    noise_level : "auto" or float, default="auto"
        The standard deviation of the noise in each cell, if you know it. The columns
        are then not scaled.
    scale : bool, default=True
        Divide the columns and rows of a matrix by their estimated noise, so that units
        do not matter, and ignore extreme values and the columns that are duplicates or
        linear combinations of others. False gives the axes of ``PCA``.
    categorical_features : list of str, int or bool, default=None
        Further columns to treat as categories, by name, position or mask.
    text_features : list of str, int or bool, default=None
        Text columns of a table. Their uncorrelated components end the matrix.
    window : int, default=5
        For documents: how many words to each side count as neighbours.
    min_count : int or "auto", default="auto"
        Rarer words are excluded. ``"auto"`` is 5, or 2 if the corpus is small or its
        documents are short.
    max_words : int or None, default=10_000
        For documents: the maximum vocabulary size. Memory grows with its square: 1 GB
        at the default.
    tokenizer : callable, default=None
        For documents: splits a string into words; by default as ``Vocabulary`` does.

    Attributes
    ----------
    n_components_ : int
        The number of components: by default ``n_factors_``, but at least 1.
    n_factors_ : int
        The selected dimension. It is 0 if X cannot be told from noise, and ``fit``
        then warns.
    pip_loss_ : ndarray
        ``pip_loss_[k - 1]`` is the expected loss with k dimensions.
    noise_level_ : float
        The standard deviation of the noise, after scaling.
    singular_values_, spectrum_ : ndarray
        The singular values of the scaled matrix, and the estimated ones of its signal.
    components_ : ndarray of shape (n_components_, n_matrix_columns)
        For a matrix: the principal axes of ``(X - mean_) / scale_``. ``loading_table``
        names the columns.
    mean_, scale_ : ndarray of shape (n_matrix_columns,)
        Each column's mean, and the estimated noise by which it is divided.
    explained_variance_ : ndarray of shape (n_components_,)
        The variance of each column of ``transform``.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        The same, as a fraction of the used columns' variance after scaling.
    factor_loadings_ : ndarray of shape (n_components_, n_matrix_columns)
        Each column's correlation with the noise-free factor of each component. For a
        binary or ordinal item, that of its latent variable.
    communalities_ : ndarray of shape (n_matrix_columns,)
        Each column's sum of squared ``factor_loadings_``.
    limits_ : ndarray of shape (2, n_matrix_columns) or None
        A value outside these limits counts as missing. None without ``scale``, and for
        a large matrix that is mostly zero.
    answer_scales_ : dict
        For each text column that is read as a binary or ordinal item, by position: its
        answers in ascending order. Any other answer counts as missing.
    vocabulary_ : dict
        For documents: each word's row in ``embedding_``.
    embedding_ : ndarray of shape (n_words, n_components_)
        For documents: the word vectors.

    Notes
    -----
    A table is treated as follows.

    - Totals, copies in another unit, logarithms, flags and bands of a column are left
      out, and ``inverse_transform`` restores them. Totals are sought among at most
      1,500 columns. With fewer rows than columns, or with many totals and missing
      values, some are missed, and each adds a component. In a mostly zero matrix only
      exact copies are found.
    - Numbers with at most 11 values are ordinal items, unless they look like counts.
      Latent correlations are used for up to 500 columns. A factor of two items is found
      only if it is strong.
    - Text answers that three or more columns share are ranked, if there are two, or up
      to 11 whose order the data show. Case and spacing are ignored. Rare typos and
      English non-responses, such as "Don't know", are missing. Words such as "never"
      mark the low end; an ordered dtype sets the order explicitly.
    - A missing-value code, such as 9, 99 or -1 beside a scale from 1 to 5, is missing
      if at least three items and a tenth of all share it. It is negative or has only
      the digits 7 to 9, and is not adjacent to the scale. Like extreme values, codes
      are kept with ``scale=False`` and in a large, mostly zero matrix.
    - Other categories get indicators for up to 64 levels that occur twice. An unseen
      level is missing. Identifiers and free text are left out.
    - Duplicate rows count once, unless they are common patterns of answers. Noisier
      rows weigh less.

    Lists of one length that hold only numerals are read as a matrix, unless ``signal``
    is set. A vocabulary that exceeds the available memory is refused.

    References
    ----------
    Yin and Shen, "On the Dimensionality of Word Embedding", NeurIPS 2018.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest import PIPDimensionSelector
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 30))
    >>> X += rng.normal(size=X.shape)
    >>> PIPDimensionSelector().fit_transform(X).shape
    (500, 4)
    """

    _constraints = {
        "text_features": ListOf(COLUMN | BOOLEAN) | NONE,
        "n_components": IntegerRange(1, MAX_COMPONENTS) | AUTO,
        "signal": Options("auto", "word2vec", "glove", "lsa"),
        "alpha": RealRange(0, 1, brackets="[]"),
        "noise_level": RealRange(0) | AUTO,
        "scale": BOOLEAN,
        "window": IntegerRange(1),
        "min_count": IntegerRange(1) | AUTO,
    }
    _encoder_options = {"encoding": "ordinal", "min_extra_count": np.inf}

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        signal: str = "auto",
        alpha: float = 0.5,
        noise_level: float | str = "auto",
        scale: bool = True,
        categorical_features: Any = None,
        text_features: Any = None,
        window: int = 5,
        min_count: int | str = "auto",
        max_words: int | None = 10_000,
        tokenizer: Callable[[str], Iterable[str]] | None = None,
    ) -> None:
        self.n_components = n_components
        self.signal = signal
        self.alpha = alpha
        self.noise_level = noise_level
        self.scale = scale
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.window = window
        self.min_count = min_count
        self.max_words = max_words
        self.tokenizer = tokenizer

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Select the dimension, and fit the components.

        Parameters
        ----------
        X : table, sparse matrix or documents
            The training data.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        noise_level = resolve_auto(self.noise_level, None)
        rule = DimensionRule(self.alpha, resolve_auto(self.n_components, None))
        model: MatrixModel | CorpusModel
        if self.signal == "auto" and (self.text_features is not None or not is_text(X)):
            model = self._fit_matrix_model(X, rule, noise_level)
        else:
            model = self._fit_corpus_model(X, rule, noise_level)
        if not (rule.n_components or model.selection.n_factors):
            warnings.warn(
                "X has no factor that stands out from its noise (n_factors_=0), so "
                "transform returns one component that may be noise. Set n_components "
                "to retain a fixed number.",
                stacklevel=3,
            )
        self._store_state(model.to_state())
        return self

    def _fit_matrix_model(
        self, X: Any, rule: DimensionRule, noise_level: float | None
    ) -> MatrixModel:
        table, _ = self._validate_fit_input(X)
        if is_sparse_without_nan(X) and self.categorical_features is None:
            # The matrix stays sparse. It is numeric, so its bounds give the schema.
            matrix = read_matrix(table)
            bounds = sparse.vstack([matrix.min(axis=0), matrix.max(axis=0)])
            self._fit_encoder(Table(to_dense(bounds)))
            encoding = make_indicator_encoding(self.encoder_, {})
        else:
            decorrelate_text_columns(
                table, self.categorical_features, self.text_features
            )
            codes = self._fit_encoder(table)
            answer_scales = infer_answer_scales(self._schema, codes)
            encoding = make_indicator_encoding(self.encoder_, answer_scales)
            matrix = encoding.expand_codes(codes)
        fit = fit_matrix(
            matrix,
            encoding.source_columns,
            rule,
            scale=self.scale,
            noise_level=noise_level,
        )
        return MatrixModel(encoding, *fit)

    def _fit_corpus_model(
        self, X: Any, rule: DimensionRule, noise_level: float | None
    ) -> CorpusModel:
        corpus = self._fit_vocabulary(X)
        return fit_corpus(
            corpus,
            self.encoder_,
            signal="lsa" if self.signal == "auto" else self.signal,
            window=self.window,
            rule=rule,
            noise_level=noise_level,
        )

    def transform(self, X: Any) -> np.ndarray:
        """Return the rows' coordinates, or a vector of unit length for each document.

        A missing value, or one outside ``limits_``, is imputed by its conditional
        mean, given the rest of its row.

        A document's vector is a weighted mean of its word vectors, in which frequent
        words weigh less. An unknown word is represented by the vocabulary's words with
        similar character n-grams.

        Parameters
        ----------
        X : table, sparse matrix or documents
            Data of the same kind as in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The strongest component comes first.
        """
        return self._model.transform(self._validate_input(X))

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Map coordinates back to rows, which removes the noise.

        A categorical column is returned as its indicators, as in ``loading_table``,
        and a column in ``answer_scales_`` as the index of its answer.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)
            Coordinates, as ``transform`` gives them.

        Returns
        -------
        ndarray of shape (n_samples, n_matrix_columns)
            In the units of the fitted table.
        """
        model = self._matrix_model
        coordinates = read_matrix(Table(X))
        if coordinates.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {coordinates.shape[1]} columns, but there are "
                f"{self.n_components_} components."
            )
        return model.pca.inverse_transform(coordinates)

    def loading_table(self, rotate: bool | str = False) -> dict[str, np.ndarray]:
        """Return each column's loading on each component or factor, for a data frame.

        Parameters
        ----------
        rotate : bool or {"varimax", "promax"}, default=False
            False gives the correlations with the components of ``transform``. True or
            ``"varimax"`` rotates those, so that each has a few large loadings.
            ``"promax"`` rotates ``factor_loadings_`` to correlated factors, and
            appends a row for each factor with its correlations with the others.

        Returns
        -------
        dict of ndarray
            The ``"column"``'s name; its loadings, under the names of
            ``get_feature_names_out`` or, if rotated, "factor0" and so on; the fraction
            of its variance that the components have ``"explained"``; its
            ``"communality"``; and whether it was ``"used"``. Constant columns are
            unused, and with ``scale`` so are duplicates and linear combinations of
            others. A factor's row is unused, and has NaN for both fractions.
        """
        model = self._matrix_model
        constraints = {"rotate": BOOLEAN | Options("varimax", "promax")}
        check_parameters("loading_table", {"rotate": rotate}, constraints)
        default_names = OneToOneFeatureMixin.get_feature_names_out(self).tolist()
        names = self._schema.get_code_names(self.column_labels_ or default_names)
        columns = model.encoding.get_feature_names(names.tolist())
        return build_loading_table(model, columns, self.get_feature_names_out(), rotate)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure how well the fitted components describe X.

        Parameters
        ----------
        X : table, sparse matrix or documents
            Data of the same kind as in ``fit``.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            Higher is better. For a table, the mean log-likelihood of a row under
            probabilistic PCA, in X's units. For documents, the probability that two
            nearby words have a larger cosine than two random ones.
        """
        return self._model.score(self._validate_input(X), sample_weight)

    @property
    def pip_loss_(self) -> np.ndarray:
        """The expected loss for each dimension from 1, simulated on first use."""
        selection = self._model.selection
        return self._get_cached(lambda: simulate_loss_curve(selection), "pip_loss")

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        """Each component's fraction of the variance of the scaled columns."""
        pca = self._matrix_model.pca
        total_variance = np.sum(pca.variance / pca.scale**2, where=pca.used)
        return np.asarray(pca.explained_variance / total_variance)

    @property
    def communalities_(self) -> np.ndarray:
        """The fraction of each column's variance that is due to the factors."""
        return self._matrix_model.communalities

    @property
    def _model(self) -> MatrixModel | CorpusModel:
        return self._get_cached(self._restore_model, "model")

    def _restore_model(self) -> MatrixModel | CorpusModel:
        check_is_fitted(self)
        if hasattr(self, "embedding_"):
            return CorpusModel.from_state(vars(self))
        return MatrixModel.from_state(vars(self))

    @property
    def _matrix_model(self) -> MatrixModel:
        """The model, for the methods that do not apply to documents."""
        model = self._model
        if not isinstance(model, MatrixModel):
            raise NotFittedError(
                f"This {type(self).__name__} has not been fitted on a matrix."
            )
        return model

    def _validate_input(self, X: Any) -> Any:
        """Return documents unchanged, and other input as a checked ``Table``."""
        if isinstance(self._model, CorpusModel):
            return X
        return self._validate_table(X)

    def _migrate(self, version: int) -> None:
        super()._migrate(version)
        migrate_selector(self.__dict__, version)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        accepts_matrices = self.signal == "auto"
        tags.input_tags.sparse = accepts_matrices
        tags.input_tags.allow_nan = accepts_matrices
        return tags if accepts_matrices else set_document_tags(tags)
