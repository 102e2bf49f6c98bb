"""Each target row's nearest source rows; a hard target row gets more of them."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, softmax

from skdigest.transfer._similarity import find_nearest_source_rows
from skdigest.transfer._warning import TaskWarning

# A neighbourhood grows by these multiples of its initial size, and a prediction is
# uncertain from this entropy, as in Ge and Yu (2017).
GROWTH_IF_WRONG = 4
GROWTH_IF_UNCERTAIN = 2
ENTROPY_THRESHOLD = 0.1
# A memory bound: the rankings take 1 GB as int32.
MAX_RANKED_PAIRS = 2**28
# A larger offset of the source, in the target's standard deviations, causes a warning.
MAX_OFFSET = 2


@dataclass
class Neighborhoods:
    """The neighbours of target row i are the source rows ``rankings[i, :sizes[i]]``.

    Unless ``is_selective``, every neighbourhood is the entire source.
    """

    rankings: np.ndarray  # (n_target_rows, max_size)
    sizes: np.ndarray
    initial_size: int
    n_source_rows: int
    is_selective: bool

    def sample_source_rows(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Return a random neighbour of each of ``n_rows`` random target rows."""
        target_indices = rng.integers(len(self.sizes), size=n_rows)
        ranks = rng.integers(self.sizes[target_indices])
        return np.asarray(self.rankings[target_indices, ranks])

    def grow_sizes(self, logits: np.ndarray, labels: np.ndarray) -> None:
        """Add neighbours for the rows whose prediction is wrong or uncertain."""
        # Non-finite logits are left for the training engine to report.
        probabilities = softmax(np.nan_to_num(logits).astype(float), axis=1)
        is_uncertain = entr(probabilities).sum(axis=1) >= ENTROPY_THRESHOLD
        is_wrong = probabilities.argmax(axis=1) != labels
        growth = np.where(is_wrong, GROWTH_IF_WRONG, GROWTH_IF_UNCERTAIN * is_uncertain)
        max_size = self.rankings.shape[1]
        self.sizes = np.minimum(self.sizes + self.initial_size * growth, max_size)

    def get_neighbors(self) -> list[np.ndarray]:
        """Return each target row's neighbours; an empty list unless selective."""
        if not self.is_selective:
            return []
        pairs = zip(self.rankings, self.sizes, strict=True)
        return [ranking[:size].copy() for ranking, size in pairs]

    def count_source_selections(self) -> np.ndarray:
        """Return the number of neighbourhoods that contain each source row."""
        if not self.is_selective:
            return np.full(self.n_source_rows, len(self.sizes), np.int32)
        neighbors = np.concatenate(self.get_neighbors())
        return np.bincount(neighbors, minlength=self.n_source_rows).astype(np.int32)


def check_ranking_size(
    n_target_rows: int,
    n_source_rows: int,
    *,
    selection: str,
    initial_size: int,
    n_rounds: int,
) -> None:
    """Reject more pairs of rows than ``select_neighborhoods`` may rank."""
    max_size = _compute_max_size(initial_size, n_rounds, n_source_rows)
    if selection != "all" and max_size * n_target_rows > MAX_RANKED_PAIRS:
        raise ValueError(
            f"{n_target_rows:,} rows with up to {max_size:,} neighbours exceed the "
            f"limit of {MAX_RANKED_PAIRS:,} pairs. Lower n_neighbors or n_rounds."
        )


def _compute_max_size(initial_size: int, n_rounds: int, n_source_rows: int) -> int:
    max_growth = 1 + GROWTH_IF_WRONG * (n_rounds - 1)
    return min(initial_size * max_growth, n_source_rows)


def select_neighborhoods(
    target: np.ndarray,
    source: np.ndarray,
    *,
    selection: str,
    initial_size: int,
    n_rounds: int,
    n_code_columns: int,
    rng: np.random.Generator,
) -> Neighborhoods:
    """Rank as many source rows as a neighbourhood can contain after ``n_rounds``."""
    n_target_rows = len(target)
    n_source_rows = len(source)
    is_selective = selection != "all" and n_source_rows > 0
    initial_size = min(initial_size, n_source_rows) if is_selective else n_source_rows
    max_size = _compute_max_size(initial_size, n_rounds, n_source_rows)
    if not is_selective:
        rankings = np.broadcast_to(np.arange(max_size), (n_target_rows, max_size))
    elif selection == "random":
        rankings = np.array(
            [rng.choice(n_source_rows, max_size, replace=False) for _ in target]
        )
    else:
        rankings = find_nearest_source_rows(target, source, max_size, n_code_columns)
        if target.ndim == 2:
            width = target.shape[1] - n_code_columns
            _warn_if_shifted(target[:, :width], source[rankings[:, 0], :width])
    sizes = np.full(n_target_rows, initial_size)
    return Neighborhoods(rankings, sizes, initial_size, n_source_rows, is_selective)


def _warn_if_shifted(target: np.ndarray, nearest: np.ndarray) -> None:
    """Warn if most columns of the ``nearest`` source rows are far from the target's."""
    std = target.std(axis=0)
    is_varying = std > 0
    if not is_varying.any():
        return
    offsets = np.abs(np.median(nearest - target, axis=0))
    median_offset = np.median(offsets[is_varying] / std[is_varying])
    if median_offset > MAX_OFFSET:
        warnings.warn(
            f"The nearest rows of X_source are {median_offset:.1f} standard deviations "
            "from those of X. Check that they have the same units. A Pipeline "
            "transforms the source only with transform_input=['X_source'].",
            TaskWarning,
            stacklevel=6,
        )
