"""Apply a fitted model, with the steps that precede it, to encoded input."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest.impute._rows.model import RowModel
from skdigest.impute._series.model import SeriesModel
from skdigest.impute._tables.columns import VariableColumns
from skdigest.impute._tables.encoded_input import EncodedInput
from skdigest.impute._tables.layout import InputLayout
from skdigest.impute._tables.order import (
    RowOrder,
    RowSorter,
    check_index_not_decreasing,
)
from skdigest.impute._tables.sentinels import SentinelFilter, restore_observed


@dataclass(frozen=True)
class Filler:
    """The fitted parts of an imputer, in the order in which they see an input."""

    columns: VariableColumns
    sorter: RowSorter
    sentinels: SentinelFilter
    model: RowModel | SeriesModel

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes."""
        return {
            **self.columns.to_state(),
            **self.sorter.to_state(),
            **to_fitted_attributes(self.sentinels),
            **self.model.to_state(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        """Invert ``to_state``."""
        sorter = RowSorter.from_state(state)
        model_class = SeriesModel if sorter.ordered else RowModel
        return cls(
            columns=VariableColumns.from_state(state),
            sorter=sorter,
            sentinels=from_fitted_attributes(SentinelFilter, state),
            model=model_class.from_state(state, device),
        )

    def encode_layout(self, layout: InputLayout, *, is_inferred: bool) -> EncodedInput:
        """Check and encode an input; ``is_inferred`` if ``fit`` chose the mode."""
        self.sorter.check_layout(layout, is_inferred=is_inferred)
        if self.model.is_causal:
            check_index_not_decreasing(layout)
        codes = self.columns.encode_table(layout.table)
        return EncodedInput(layout, self.columns, codes, self.sort_rows(layout, codes))

    def sort_rows(self, layout: InputLayout, codes: np.ndarray) -> RowOrder:
        """Return the order of the rows, in which ``codes`` may break ties."""
        standardize = self.model.encoding.standardize_codes
        return self.sorter.sort_rows(layout, codes, standardize)

    def fill_codes(
        self, codes: np.ndarray, order: RowOrder, verbose: Any
    ) -> np.ndarray:
        """Return filled codes. Sentinels are retained, but no fill depends on them."""
        if not len(codes):
            return codes
        readings = self.sentinels.remove_sentinels(codes, order)
        return restore_observed(self.model.fill_codes(readings, order, verbose), codes)

    def generate_draws(
        self, data: EncodedInput, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield, indefinitely, the codes with the missing values sampled."""
        readings = self.sentinels.remove_sentinels(data.codes, data.order)
        for draw in self.model.generate_draws(readings, data.order, rng):
            yield restore_observed(draw, data.codes)

    def lacks_history(self, data: EncodedInput) -> bool:
        """Return whether a model of series must fill series of one row each."""
        if not isinstance(self.model, SeriesModel) or self.model.structure.window == 1:
            return False
        return bool(np.diff(data.order.series).all() and np.isnan(data.codes).any())
