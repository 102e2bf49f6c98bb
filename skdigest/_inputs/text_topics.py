"""Read a text column as one category, for a model that has one code for each column."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward

from skdigest._base.arrays import normalize_rows
from skdigest._inputs.levels import count_levels
from skdigest._inputs.table import Table
from skdigest._inputs.text_detection import select_token_kind
from skdigest._inputs.text_projection import (
    TEXT_COMPONENTS,
    TextProjection,
    fit_text_projection,
)
from skdigest._inputs.tokens import read_texts
from skdigest._stats.subsampling import subsample_rows

MAX_TOPICS = 48
MIN_ROWS_PER_TOPIC = 20
# The clustering takes quadratic time.
MAX_CLUSTERED_ROWS = 3000


@dataclass(frozen=True)
class TextTopics:
    """Clusters of a ``TextProjection``'s directions; ``centroids`` has a row each."""

    projection: dict[str, Any]
    centroids: np.ndarray

    def assign_rows(self, table: Table, index: int) -> np.ndarray:
        """Return the index of the nearest centroid for each cell of a column."""
        texts, row_indices = read_texts(table, index)
        directions = normalize_rows(self._projection.project_texts(texts))
        # Unlike a matrix product, einsum rounds equally in every batch.
        products = np.einsum("ij,kj->ik", directions, self.centroids)
        distances = np.square(self.centroids).sum(axis=1) - 2 * products
        return np.asarray(distances.argmin(axis=1)[row_indices])

    @cached_property
    def _projection(self) -> TextProjection:
        return TextProjection(**self.projection)


def fit_text_topics(table: Table, index: int) -> dict[str, Any] | None:
    """Return the fields of ``TextTopics``; None if all rows have equal tokens."""
    texts, row_indices = read_texts(table, index)
    sample = [texts[i] for i in subsample_rows(row_indices, MAX_CLUSTERED_ROWS)]
    token_kind = select_token_kind(count_levels(table.columns[index], slice(None))[0])
    projection = fit_text_projection(sample, token_kind, TEXT_COMPONENTS)
    if projection is None:
        return None
    directions = normalize_rows(TextProjection(**projection).project_texts(sample))
    n_topics = int(np.clip(len(sample) // MIN_ROWS_PER_TOPIC, 2, MAX_TOPICS))
    labels = fcluster(ward(directions), n_topics, "maxclust")
    centroids = [
        directions[labels == label].mean(axis=0) for label in np.unique(labels)
    ]
    return {"projection": projection, "centroids": np.array(centroids)}
