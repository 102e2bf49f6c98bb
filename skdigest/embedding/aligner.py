"""Map one embedding space onto another."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.arrays import normalize_rows, to_dense
from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import (
    AUTO,
    NONE,
    IntegerRange,
    Options,
    check_parameters,
    make_rng,
    resolve_auto,
)
from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest._inputs import Table, read_matrix, read_weights, require_target
from skdigest._training.devices import StepCost
from skdigest._training.engine import OptimizerConfig, count_steps, train_steps
from skdigest._training.schedules import compute_cosine_factor
from skdigest.embedding._adversarial_alignment import AdversarialAlignment
from skdigest.embedding._matching import (
    Alignment,
    compute_cluster_criterion,
    compute_hubness,
    compute_null_criterion,
    compute_quality,
    match_similarity_profiles,
    refine_rotation,
)
from skdigest.embedding._similarity_transform import (
    SimilarityTransform,
    center_and_normalize,
    cross_validate_cosine,
)
from skdigest.nn.neighbors import find_nearest_neighbors

# Below this quality, an alignment is reported as failed.
MIN_QUALITY = 0.15
# From this quality on, the search may skip its remaining initialisations.
EARLY_STOPPING_QUALITY = 0.3
# Bounds the model's size and the time of ``match``.
MAX_REFERENCE_ROWS = 10_000


class AlignmentWarning(UserWarning):
    """The two spaces could not be aligned."""


class EmbeddingAligner(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseTorchEstimator
):
    """Rotate, scale and shift one embedding space onto another, of any dimension.

    Known pairs of rows give the map by Procrustes analysis. Without pairs, it starts
    from initial rotations, refines each by pairing nearest rows, and keeps the one
    whose rows end closest to their matches. Put the most reliable rows, such as the
    most frequent words, first in both spaces; their order need not agree.

    Parameters
    ----------
    init : {"auto", "adversarial"}, default="auto"
        ``"adversarial"`` gets every start from training against a discriminator.
        ``"auto"`` first tries pairing rows by their similarities within their own
        space, which is faster.
    n_init : int, default=5
        The maximum number of starts. The search ends once the first of ``"auto"``, or
        two that agree, reach a quality of 0.3.
    max_rows : int, default=2000
        Without pairs, only the first rows of each space are searched. Time and
        memory grow with its square.
    hidden_size : int, default=128
        The width of the discriminator's two hidden layers.
    max_iter : "auto" or int, default="auto"
        The steps of each adversarial start; by default three for each row, up to 6,000.
    learning_rate : float, default=0.002
        The optimiser's largest step size.
    callbacks : list of skorch callbacks, default=None
        They are copied for each fit, and what they record appears in ``history_``.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the fit is large enough.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    rotation_ : ndarray of shape (n_features_in_, n_target_features)
        Its rows or its columns are orthonormal.
    scale_ : float
        The factor after the rotation.
    intercept_ : ndarray of shape (n_target_features,)
        The shift after that.
    pairs_ : ndarray of shape (n_pairs, 2)
        The given pairs, or the rows that are each other's best match.
    quality_ : float
        0 for chance and 1 for a perfect fit. With pairs, it is their mean cosine when
        held out. Without, it is how far the cosine of best matches has come from that
        of a search from a random rotation, or of matching clusters alone.
    aligned_ : bool
        Whether the quality reaches 0.15, or more if the pairs are few. If not,
        ``fit`` issues an ``AlignmentWarning``.
    history_ : list of dict
        The losses of the adversarial starts.
    n_iter_ : int
        Their training steps; 1 if there was none.

    References
    ----------
    Conneau, Lample, Ranzato, Denoyer and Jégou, "Word Translation Without Parallel
    Data", ICLR 2018.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest import EmbeddingAligner
    >>> rng = np.random.default_rng(0)
    >>> X = rng.exponential(size=(200, 6))
    >>> y = (X @ np.linalg.qr(rng.normal(size=(6, 6)))[0])[::-1]
    >>> aligner = EmbeddingAligner(n_init=1, random_state=0).fit(X, y)
    >>> aligner.aligned_, aligner.match(X[:3], y)
    (True, array([199, 198, 197]))
    """

    rotation_: np.ndarray
    target_mean_: np.ndarray
    reference_: np.ndarray

    _constraints = {
        "init": Options("auto", "adversarial"),
        "n_init": IntegerRange(1),
        "max_iter": IntegerRange(1) | AUTO,
        "max_rows": IntegerRange(2, 20_000),
    }

    def __init__(
        self,
        *,
        init: str = "auto",
        n_init: int = 5,
        max_rows: int = 2000,
        hidden_size: int = 128,
        max_iter: int | str = "auto",
        learning_rate: float = 0.002,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.init = init
        self.n_init = n_init
        self.max_rows = max_rows
        self.hidden_size = hidden_size
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any, pairs: Any = None) -> Self:
        """Fit the map.

        Parameters
        ----------
        X : array-like of shape (n_source_rows, n_features)
            The source space's vectors.
        y : array-like of shape (n_target_rows, n_target_features)
            The target space's vectors.
        pairs : "rows" or array-like of shape (n_pairs, 2), default=None
            Indices of corresponding rows of X and y. ``"rows"`` pairs them in order.

        Returns
        -------
        self
            The fitted estimator.
        """
        table = Table(X, allow_dicts=False)
        self._record_columns(table, table.infer_number_formats())
        source = to_dense(read_matrix(table, self.column_formats_))
        target = _read_target(y)
        if min(len(source), len(target)) < 2:
            raise ValueError("X and y must have at least 2 rows each; got 1 sample.")
        rng = make_rng(self.random_state)
        step_cost = min(len(source), self.max_rows) ** 2 * source.shape[1]
        generator = self._start_training(rng, StepCost(step_cost, 100))

        if pairs is None:
            pairs, quality, history = self._search_pairs(source, target, generator)
            n_observations = len(pairs)
            hint = "Pass known pairs."
        else:
            pairs = _read_pairs(pairs, len(source), len(target))
            quality = cross_validate_cosine(source, target, pairs, rng)
            history = []
            n_observations = len(pairs) * source.shape[1]
            hint = "Pass more or more accurate pairs."
        mapping = SimilarityTransform.from_pairs(
            source[pairs[:, 0]], target[pairs[:, 1]]
        )

        # CSLS takes its neighbours from these rows, so that a match does not depend on
        # its batch.
        target_mean = target[: self.max_rows].mean(axis=0)
        reference = mapping.transform(source[:MAX_REFERENCE_ROWS]) - target_mean
        min_quality = min(max(MIN_QUALITY, 3 / n_observations**0.5), 0.9)
        is_aligned = bool(quality >= min_quality)
        self._store_state(
            to_fitted_attributes(mapping)
            | {
                "pairs_": pairs,
                "quality_": quality,
                "aligned_": is_aligned,
                "target_mean_": target_mean,
                "reference_": normalize_rows(reference).astype(np.float32),
                "history_": history,
                "n_iter_": max(count_steps(history), 1),
            }
        )
        if not is_aligned:
            warnings.warn(
                f"The alignment has failed: its quality is {quality:.2f}, and "
                f"{min_quality:.2f} is needed. {hint}",
                AlignmentWarning,
                stacklevel=4,
            )
        return self

    def _search_pairs(
        self, X: np.ndarray, y: np.ndarray, generator: torch.Generator
    ) -> tuple[np.ndarray, float, list[dict[str, Any]]]:
        """Return the best alignment's mutual pairs, its quality, and the history."""
        source_indices, source = _to_unit_rows(X[: self.max_rows], generator.device)
        target_indices, target = _to_unit_rows(y[: self.max_rows], generator.device)
        null_criterion = compute_null_criterion(source, target, generator)
        alignments: list[Alignment] = []
        history = []
        for attempt in range(self.n_init):
            uses_profiles = self.init == "auto" and attempt == 0
            if uses_profiles:
                rotation = match_similarity_profiles(source, target, generator)
            else:
                rotation, losses = self._train_adversarially(source, target, generator)
                history += losses
            alignments.append(refine_rotation(source, target, rotation, generator))
            qualities = sorted(
                compute_quality(alignment.criterion, null_criterion)
                for alignment in alignments
            )
            # Adversarial training can end near the optimum, so two runs must agree.
            is_reproduced = attempt > 0 and qualities[-1] - qualities[-2] < 1e-3
            is_reliable = uses_profiles or is_reproduced
            if is_reliable and qualities[-1] >= EARLY_STOPPING_QUALITY:
                break

        best = max(alignments, key=lambda alignment: alignment.criterion)
        cluster_criterion = compute_cluster_criterion(
            source, target, best.rotation, generator
        )
        quality = compute_quality(
            best.criterion, max(null_criterion, cluster_criterion)
        )
        source_rows, target_rows = best.pairs.cpu().numpy().T
        pairs = np.column_stack(
            [source_indices[source_rows], target_indices[target_rows]]
        )
        return pairs, quality, history

    def _train_adversarially(
        self, source: torch.Tensor, target: torch.Tensor, generator: torch.Generator
    ) -> tuple[torch.Tensor, list[dict[str, Any]]]:
        """Train a rotation against a discriminator; return it, and the history."""
        module = AdversarialAlignment(source, target, self.hidden_size, generator)
        history = train_steps(
            module,
            torch.nn.functional.binary_cross_entropy_with_logits,
            module.draw_batch,
            int(resolve_auto(self.max_iter, min(3 * len(source), 6000))),
            OptimizerConfig(self.learning_rate, schedule=compute_cosine_factor),
            **self._monitoring_options,
        )
        return module.compute_rotation(), history

    def transform(self, X: Any) -> np.ndarray:
        """Return the rows in the target space.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Vectors of the source space.

        Returns
        -------
        ndarray of shape (n_samples, n_target_features)
            The mapped vectors.
        """
        check_is_fitted(self)
        return self._map_source(X)

    def match(self, X: Any, y: Any, n_matches: int | None = None) -> np.ndarray:
        """Return, for each row of X, the index of its best match in y.

        Matches are ranked by CSLS, a cosine that discounts targets near many rows.

        Parameters
        ----------
        X : array-like of shape (n_source_rows, n_features)
            Vectors of the source space.
        y : array-like of shape (n_target_rows, n_target_features)
            The candidates, in the target space.
        n_matches : int, default=None
            The number of matches for each row; by default only the best.

        Returns
        -------
        ndarray of int of shape (n_source_rows,) or (n_source_rows, n_matches)
            Row indices in y.
        """
        queries, target = self._to_unit_vectors(X, y)
        check_parameters(
            "match",
            {"n_matches": n_matches},
            {"n_matches": IntegerRange(1, len(target)) | NONE},
        )
        reference = torch.tensor(self.reference_).to(target)
        # Minimising hubness − 2·cosine maximises CSLS.
        hubness = compute_hubness(target, reference)
        _, neighbors = find_nearest_neighbors(queries, target, n_matches or 1, hubness)
        indices = neighbors.numpy()
        return indices if n_matches else indices[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the mean cosine of each mapped row with its best match in y.

        Parameters
        ----------
        X : array-like of shape (n_source_rows, n_features)
            Vectors of the source space.
        y : array-like of shape (n_target_rows, n_target_features)
            The candidates, in the target space and in any order.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            At most 1. Higher is better.
        """
        queries, target = self._to_unit_vectors(X, y)
        cosines = (queries * target[self.match(X, y)]).sum(dim=1).numpy()
        weights = read_weights(sample_weight, len(cosines))
        return float(np.average(cosines, weights=weights))

    def _map_source(self, X: Any) -> np.ndarray:
        """Validate X and map it; unlike ``transform``, always return an array."""
        table = self._check_columns(Table.from_new_rows(X, self.column_labels_))
        source = read_matrix(table, self.column_formats_)
        return from_fitted_attributes(SimilarityTransform, vars(self)).transform(source)

    def _to_unit_vectors(self, X: Any, y: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the mapped X, and y, centred on ``target_mean_`` and normalised."""
        check_is_fitted(self)
        target = _read_target(y)
        if target.shape[1] != self._n_features_out:
            raise ValueError(
                f"y has {target.shape[1]} columns, but had {self._n_features_out} "
                "in fit."
            )
        queries = normalize_rows(self._map_source(X) - self.target_mean_)
        target = normalize_rows(target - self.target_mean_)
        return torch.tensor(queries), torch.tensor(target)

    @property
    def _n_features_out(self) -> int:
        return int(self.rotation_.shape[1])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags


def _read_target(y: Any) -> np.ndarray:
    """Return ``y`` as a dense matrix; a vector becomes one column."""
    require_target(y)
    try:
        if not hasattr(y, "shape"):
            y = np.asarray(y)
        if len(y.shape) == 1:
            y = np.asarray(y)[:, None]
        return to_dense(read_matrix(Table(y)))
    except ValueError as error:
        raise ValueError(f"y must be a matrix of numbers. {error}") from error


def _read_pairs(pairs: Any, n_source: int, n_target: int) -> np.ndarray:
    """Validate ``pairs``; return row indices of shape (n_pairs, 2)."""
    if isinstance(pairs, str) and pairs == "rows":
        if n_source != n_target:
            raise ValueError(
                f"pairs='rows', but X has {n_source} rows and y has {n_target}."
            )
        return np.arange(n_source).repeat(2).reshape(-1, 2)
    indices = np.array(pairs)
    if indices.shape[1:] != (2,) or len(indices) < 2 or indices.dtype.kind not in "iu":
        raise ValueError(
            "pairs must be 'rows', or at least 2 pairs of integer row indices; got "
            f"shape {indices.shape} and dtype {indices.dtype}."
        )
    if (indices < 0).any() or (indices >= (n_source, n_target)).any():
        raise ValueError(
            f"pairs has indices outside the {n_source} rows of X or the {n_target} "
            "rows of y."
        )
    return indices


def _to_unit_rows(
    rows: np.ndarray, device: torch.device
) -> tuple[np.ndarray, torch.Tensor]:
    """Return the indices of the distinct rows, and those centred and normalised."""
    # Duplicates, such as zero vectors for unknown words, would match trivially.
    indices = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    unit_rows = center_and_normalize(rows[indices])
    return indices, torch.tensor(unit_rows, dtype=torch.float32, device=device)
