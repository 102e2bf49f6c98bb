"""Sample episodes: a task's support rows to adapt to, and query rows to evaluate on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from skdigest._base.arrays import group_indices
from skdigest._training.batches import Batch
from skdigest._training.tensors import as_tensor
from skdigest.transfer._learner import WeightedSamples

# More query rows reduce the variance of the meta-gradient, and cost time.
N_QUERIES = 16
# The fraction of episodes without support, so that the initialisation predicts well.
ZERO_SHOT_FRACTION = 0.1


class EpisodeRows(NamedTuple):
    """The support or query sets of some episodes, shape (n_episodes, n_rows).

    ``indices`` is padded with -1. ``ways`` is each row's class within its episode, if
    episodes sample their classes.
    """

    indices: np.ndarray
    ways: np.ndarray | None = None


class Episodes(NamedTuple):
    """A batch of episodes."""

    support: EpisodeRows
    query: EpisodeRows


# Returns targets of shape (n_episodes, n_rows, n_outputs).
TargetGetter = Callable[[EpisodeRows], np.ndarray]


class TaskSampler:
    """Samples rows within a task, regardless of their targets."""

    def __init__(
        self,
        row_indices: np.ndarray,
        tasks: np.ndarray,
        n_shots: int,
        rng: np.random.Generator,
    ) -> None:
        self.tasks = group_indices(row_indices, tasks)
        self.n_shots = n_shots
        self.rng = rng

    def sample_episodes(self, n_episodes: int) -> Episodes:
        """Sample one episode from each of ``n_episodes`` uniformly random tasks."""
        support = np.full((n_episodes, self.n_shots), -1)
        query = np.full((n_episodes, N_QUERIES), -1)
        for i, task in enumerate(self.rng.integers(len(self.tasks), size=n_episodes)):
            is_zero_shot = self.rng.random() < ZERO_SHOT_FRACTION
            n_shots = 0 if is_zero_shot else self.n_shots
            shots, queries = _sample_split(
                self.tasks[task], n_shots, N_QUERIES, self.rng
            )
            support[i, : len(shots)] = shots
            query[i, : len(queries)] = queries
        return Episodes(EpisodeRows(support), EpisodeRows(query))


class ClassSampler:
    """Samples ``n_ways`` classes of a task, and ``n_shots`` support rows of each."""

    def __init__(
        self,
        row_indices: np.ndarray,
        tasks: np.ndarray,
        labels: np.ndarray,
        n_ways: int,
        n_shots: int,
        rng: np.random.Generator,
    ) -> None:
        self.n_ways = n_ways
        self.n_shots = n_shots
        self.rng = rng
        self.tasks = []  # the row indices of each class of each task
        for task_indices in group_indices(row_indices, tasks):
            classes = group_indices(task_indices, labels)
            # An episode needs two classes, and a class with a support and a query row.
            if len(classes) > 1 and max(map(len, classes)) > 1:
                self.tasks.append(classes)

    def sample_episodes(self, n_episodes: int) -> Episodes:
        """Sample one episode from each of ``n_episodes`` uniformly random tasks."""
        n_queries = max(N_QUERIES // self.n_ways, 1)
        support = np.full((n_episodes, self.n_ways, self.n_shots), -1)
        query = np.full((n_episodes, self.n_ways, n_queries), -1)
        for i, task in enumerate(self.rng.integers(len(self.tasks), size=n_episodes)):
            classes = self.tasks[task]
            n_ways = min(self.n_ways, len(classes))
            selected_classes = self.rng.choice(len(classes), n_ways, replace=False)
            for way, k in enumerate(selected_classes):
                shots, queries = _sample_split(
                    classes[k], self.n_shots, n_queries, self.rng
                )
                if len(shots):
                    support[i, way, : len(shots)] = shots
                    query[i, way, : len(queries)] = queries
                else:  # a class of one row can only be a distractor
                    support[i, way, : len(queries)] = queries
        return Episodes(_flatten_ways(support), _flatten_ways(query))


class EpisodeSamplers(NamedTuple):
    """The samplers of training and, if rows are held out, of validation."""

    training: TaskSampler | ClassSampler
    validation: TaskSampler | ClassSampler | None


def make_episode_batch(
    episodes: Episodes,
    inputs: np.ndarray,
    get_targets: TargetGetter,
    device: torch.device,
) -> Batch:
    """Return a batch whose only item is the input of ``MetaLearner.forward``."""

    def gather_samples(rows: EpisodeRows) -> WeightedSamples:
        is_valid = rows.indices >= 0
        sample_weights = is_valid / is_valid.sum(axis=1, keepdims=True).clip(1)
        arrays = (inputs[rows.indices], get_targets(rows), sample_weights)
        tensors = [as_tensor(array.astype(np.float32), device) for array in arrays]
        return WeightedSamples(*tensors)

    support_and_query = (
        gather_samples(episodes.support),
        gather_samples(episodes.query),
    )
    return (support_and_query,)


def _sample_split(
    row_indices: np.ndarray, n_shots: int, n_queries: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Sample support and query indices; a small task keeps a query row."""
    size = min(n_shots + n_queries, len(row_indices))
    sample = rng.choice(row_indices, size, replace=False)
    return np.split(sample, [min(n_shots, size * 2 // 3)])


def _flatten_ways(indices: np.ndarray) -> EpisodeRows:
    """Merge the last two axes of ``indices``, shape (n_episodes, n_ways, n_rows)."""
    n_episodes, n_ways, _ = indices.shape
    ways = np.broadcast_to(np.arange(n_ways)[:, None], indices.shape)
    return EpisodeRows(indices.reshape(n_episodes, -1), ways.reshape(n_episodes, -1))
