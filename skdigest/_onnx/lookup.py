"""Look values up in tables over bins, with one operator for all binary searches.

ONNX has no sorted search, but a tree ensemble compares float64 values exactly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skdigest._onnx.graph import Tensor, take_entries

# The ensemble's output is float32, which has the integers up to this.
MAX_TABLE_CELLS = 2**24


class LookupTable(NamedTuple):
    """``entries`` has an axis of ``len(edges[i]) + 2`` bins for each of ``columns``.

    Bin 0 holds NaN, and any other value is in bin 1 plus the number of edges below it.
    Further axes of ``entries`` are those of one entry.
    """

    columns: Sequence[int]
    edges: Sequence[np.ndarray]
    entries: np.ndarray


class _SearchTree(NamedTuple):
    """The nodes of a binary search in heap order: first branches, then leaves."""

    column: int
    table: int
    thresholds: np.ndarray
    leaf_values: np.ndarray


def look_up_tables(values: Tensor, tables: Sequence[LookupTable]) -> Tensor:
    """Return each row's entries, shape (n_rows, n_tables, *entry_shape)."""
    trees = []
    flat_tables = []
    for index, table in enumerate(tables):
        flat_table = table.entries.reshape(
            -1, *table.entries.shape[len(table.columns) :]
        )
        if len(flat_table) > MAX_TABLE_CELLS:
            raise ValueError(
                f"A table has {len(flat_table):,} cells, and the limit in ONNX is "
                f"{MAX_TABLE_CELLS:,}."
            )
        flat_tables.append(flat_table)
        stride = len(flat_table)
        for column, edges in zip(table.columns, table.edges, strict=True):
            stride //= len(edges) + 2
            thresholds, bins = _order_as_heap(edges)
            trees.append(_SearchTree(column, index, thresholds, stride * bins))

    cells = _sum_trees(values, trees, len(tables)).astype(np.int64)
    starts = np.cumsum([0, *map(len, flat_tables[:-1])])
    return take_entries(np.concatenate(flat_tables), cells + starts)


def look_up_integers(
    values: Tensor, n_columns: int, edges: np.ndarray, integers: np.ndarray
) -> Tensor:
    """Return ``integers[edges.searchsorted(values)]`` for a matrix without NaN.

    The integers must be exact in float32.
    """
    thresholds, bins = _order_as_heap(edges)
    trees = [
        _SearchTree(j, j, thresholds, integers[bins - 1]) for j in range(n_columns)
    ]
    return _sum_trees(values.astype(np.float64), trees, n_columns).astype(np.int64)


def _order_as_heap(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the thresholds and the leaves' bins of a balanced tree, in heap order."""
    # Only NaN fails the comparison with infinity, and so reaches the last leaf.
    thresholds = np.append(edges, np.inf)
    bins = np.append(np.arange(len(thresholds)) + 1, 0)
    # A node's horizontal position in the tree gives its rank.
    numbers = np.arange(len(thresholds) + len(bins)) + 1
    positions, _ = np.frexp(numbers + 0.5)
    ranks = positions.argsort().argsort() // 2
    return thresholds[ranks[: len(thresholds)]], bins[ranks[len(thresholds) :]]


def _sum_trees(values: Tensor, trees: list[_SearchTree], n_tables: int) -> Tensor:
    """Return, for each table, the sum of the leaf values of its trees."""
    branch_counts = np.array([len(tree.thresholds) for tree in trees])
    tree_ids = np.repeat(np.arange(len(trees)), 2 * branch_counts + 1)
    node_ids = np.concatenate([np.arange(2 * count + 1) for count in branch_counts])
    is_branch = node_ids < branch_counts[tree_ids]
    thresholds = np.zeros(len(node_ids))
    thresholds[is_branch] = np.concatenate([tree.thresholds for tree in trees])
    leaf_values = np.concatenate([tree.leaf_values for tree in trees])
    leaf_tree_ids = tree_ids[~is_branch]
    return values.apply_operator(
        "TreeEnsembleRegressor",
        dtype=np.float32,
        n_targets=n_tables,
        nodes_treeids=tree_ids.tolist(),
        nodes_nodeids=node_ids.tolist(),
        nodes_featureids=np.array([tree.column for tree in trees])[tree_ids].tolist(),
        nodes_modes=np.where(is_branch, "BRANCH_LEQ", "LEAF").tolist(),
        nodes_values_as_tensor=thresholds,
        nodes_truenodeids=(is_branch * (2 * node_ids + 1)).tolist(),
        nodes_falsenodeids=(is_branch * (2 * node_ids + 2)).tolist(),
        target_treeids=leaf_tree_ids.tolist(),
        target_nodeids=node_ids[~is_branch].tolist(),
        target_ids=np.array([tree.table for tree in trees])[leaf_tree_ids].tolist(),
        target_weights_as_tensor=leaf_values.astype(np.float64),
    )
