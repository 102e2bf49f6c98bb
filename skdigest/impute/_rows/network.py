"""The network for ordinary tables, which corrects a Gaussian's conditional mean."""

import torch
from torch import Generator, Tensor, nn

from skdigest.impute._core.quantiles import INITIAL_DEVIATION, QuantileHead
from skdigest.impute._core.windows import WindowBatch
from skdigest.nn import FactorModel, dense_stack

# Learned values per cell; as many as ``SeriesNetwork`` takes from its GRUIs.
N_CONTEXTS = 4


class RowNetwork(nn.Module):
    """Predicts each missing cell from the other cells of its row.

    The quantiles are initialised to the Gaussian's, unless ``deviation_power`` is 0.
    """

    deviation_power: Tensor

    def __init__(self, n_channels: int, hidden_size: int, generator: Generator) -> None:
        super().__init__()
        self.gaussian = FactorModel(n_channels, generator.device)
        self.register_buffer(
            "deviation_power",
            torch.ones((), device=generator.device, dtype=torch.float32),
        )
        width = 2 * hidden_size
        sizes = [2 * n_channels, width, width, N_CONTEXTS * n_channels]
        self.context = dense_stack(sizes, nn.SiLU, generator)
        self.head = QuantileHead(
            n_channels, n_candidates=N_CONTEXTS + 1, n_features=1, generator=generator
        )
        self.head.initialize_gates([0])

    def forward(self, batch: tuple[WindowBatch, Tensor]) -> Tensor:
        """Return packed ``PredictedQuantiles`` for cells of windows of one step."""
        windows, cells = batch
        rows = windows.inner[:, 0]
        missing = rows.isnan()
        filled, deviations = self.gaussian.moments(rows)
        contexts = self.context(torch.cat([filled.clamp(-6, 6), missing], dim=1))
        cell_contexts = contexts.view(-1, N_CONTEXTS).index_select(0, cells)
        baseline = filled.take(cells)[:, None]
        missing_fraction = missing.to(rows).mean(dim=1, keepdim=True)
        relative_deviations = deviations.take(cells)[:, None] / INITIAL_DEVIATION
        return self.head(
            cells,
            baseline,
            candidates=torch.cat([cell_contexts, baseline.clamp(-6, 6)], dim=1),
            features=missing_fraction[cells // rows.shape[1]],
            absence=torch.zeros_like(baseline),
            unit=torch.ones_like(baseline),
            width_scale=relative_deviations**self.deviation_power,
        )
