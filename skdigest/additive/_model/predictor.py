"""Look rows up in all of a model's terms."""

from collections.abc import Sequence

import numpy as np

from skdigest._base.arrays import apply_in_chunks
from skdigest._base.kernels import compile_lean_kernel
from skdigest.additive._binning import map_to_coarse_bins, write_bins
from skdigest.additive._model.terms import ModelTerm


class TermPredictor:
    """The terms packed into flat arrays, so that each feature is binned only once.

    A feature is binned by the union of its edges in all terms. A row's index into the
    flat ``scores`` is the sum of two ``offsets``: one for its bin on each axis.
    """

    def __init__(
        self, terms: Sequence[ModelTerm], n_features: int, n_outputs: int
    ) -> None:
        merged_edges = _merge_edges(terms, n_features)
        offsets = [np.empty(0)]
        layout = []
        score_start = 0
        offset_start = 0
        for term in terms:
            # An edit in place would change the exports, but not this packed copy.
            term.scores.flags.writeable = False
            first_offsets, second_offsets = _compute_offsets(
                term, merged_edges, n_outputs
            )
            offsets += [score_start + first_offsets, second_offsets]
            second_start = offset_start + len(first_offsets)
            layout.append(
                [term.features[0], offset_start, term.features[-1], second_start]
            )
            score_start += term.scores.size
            offset_start = second_start + len(second_offsets)

        self.n_outputs = n_outputs
        self.edges = np.concatenate(merged_edges)
        self.edge_starts = np.cumsum([0, *map(len, merged_edges)])
        self.layout = np.array(layout, np.intp).reshape(-1, 4)
        self.offsets = np.concatenate(offsets).astype(np.uint32)
        self.scores = np.concatenate(
            [np.empty(0), *(term.scores.ravel() for term in terms)]
        )

    def compute_scores(self, codes: np.ndarray, by_term: bool) -> np.ndarray:
        """Return shape (n_samples, n_terms, n_outputs), or its sum over axis 1."""
        n_results = len(self.layout) if by_term else 1

        def score_chunk(chunk: np.ndarray) -> np.ndarray:
            out = np.zeros((len(chunk), n_results, self.n_outputs))
            _add_scores(
                chunk.T.copy(),
                self.edges,
                self.edge_starts,
                self.layout,
                self.offsets,
                self.scores,
                by_term,
                np.empty(chunk.shape[::-1], np.uint16),
                out,
            )
            return out

        scores = apply_in_chunks(score_chunk, codes)
        return scores if by_term else scores[:, 0]


def _merge_edges(terms: Sequence[ModelTerm], n_features: int) -> list[np.ndarray]:
    """Return, for each feature, the sorted union of its edges in all terms."""
    edges_by_feature = [[np.empty(0)] for _ in range(n_features)]
    for term in terms:
        for feature, edges in zip(term.features, term.edges, strict=True):
            edges_by_feature[feature].append(edges)
    return [np.unique(np.concatenate(arrays)) for arrays in edges_by_feature]


def _compute_offsets(
    term: ModelTerm, merged_edges: Sequence[np.ndarray], n_outputs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset into the term's flat scores of each merged bin, per axis.

    A main effect is treated as a pair whose first axis has one bin.
    """
    shape = [len(edges) + 2 for edges in term.edges]
    if term.scores.size != np.prod(shape) * n_outputs or len(shape) not in (1, 2):
        raise ValueError(
            f"The scores of the term of features {term.features} have shape "
            f"{term.scores.shape}, which does not match its bins {shape}."
        )
    bin_maps = [
        map_to_coarse_bins(merged_edges[feature], edges).astype(np.intp)
        for feature, edges in zip(term.features, term.edges, strict=True)
    ]
    first_bins = bin_maps[0] if term.is_pair else np.zeros_like(bin_maps[0])
    return first_bins * shape[-1] * n_outputs, bin_maps[-1] * n_outputs


@compile_lean_kernel
def _add_scores(
    columns: np.ndarray,
    edges: np.ndarray,
    edge_starts: np.ndarray,
    layout: np.ndarray,
    offsets: np.ndarray,
    scores: np.ndarray,
    by_term: bool,
    bins: np.ndarray,
    out: np.ndarray,
) -> None:
    """Bin ``columns``, shape (n_features, n_rows), and add each term's scores to out.

    A row of ``layout`` holds a term's first feature and the start of that axis's
    ``offsets``, then the same for its second feature. ``bins`` is scratch memory of
    the shape of ``columns``.
    """
    n_rows, _, n_outputs = out.shape
    for feature in range(len(columns)):
        feature_edges = edges[edge_starts[feature] : edge_starts[feature + 1]]
        write_bins(columns[feature], feature_edges, bins[feature])
    for term in range(len(layout)):
        first_bins = bins[layout[term, 0]]
        first_offsets = offsets[layout[term, 1] :]
        second_bins = bins[layout[term, 2]]
        second_offsets = offsets[layout[term, 3] :]
        for output in range(n_outputs):
            output_scores = scores[output:]
            totals = out[:, term * by_term, output]
            for row in range(n_rows):
                cell = first_offsets[first_bins[row]] + second_offsets[second_bins[row]]
                totals[row] += output_scores[cell]
