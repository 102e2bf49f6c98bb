"""Expand the codes of a mixed table to a matrix that retains missing values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skdigest._inputs import Schema
from skdigest.decomposition._pip.answer_scales import rank_levels


@dataclass(frozen=True)
class IndicatorEncoding:
    """Replaces each unordered categorical column by indicators of its frequent levels.

    Unlike ``OneHotEncoding``, it keeps the column order, the units and NaN. A column
    with an entry in ``answer_scales`` becomes the index of its level in that list.
    """

    schema: Schema
    max_categories: int
    answer_scales: dict[int, list[str]]

    @cached_property
    def is_all_numeric(self) -> bool:
        """Whether the table has no categorical column."""
        return len(self.schema.numeric_columns) == len(self.schema.kinds)

    @cached_property
    def levels(self) -> dict[int, list[str]]:
        """The levels with an indicator, by column. They occur at least twice."""
        levels: dict[int, list[str]] = {}
        for j, categories in enumerate(self.schema.categories):
            if categories is None or j in self.answer_scales:
                continue
            counts = self.schema.category_counts[j]
            if counts is None:  # an identifier or free text
                levels[j] = []
            elif (
                not self.schema.is_empty(j) and "ordered" not in self.schema.formats[j]
            ):
                n_levels = int(np.sum(counts[: self.max_categories] > 1))
                levels[j] = categories[:n_levels]
        return levels

    @property
    def source_columns(self) -> np.ndarray:
        """For each column of the matrix, the index of its column in the table."""
        columns = range(len(self.schema.kinds))
        widths = [len(self.levels[j]) if j in self.levels else 1 for j in columns]
        return np.repeat(columns, widths)

    def expand_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return the matrix; an unseen level is missing, or else a rare one."""
        if self.is_all_numeric:
            return codes
        # Where training had levels that are not stored, they have the unseen code.
        code_limits = [
            np.inf
            if categories is None
            else len(categories) + ("other_rows" in column_format)
            for categories, column_format in zip(
                self.schema.categories, self.schema.formats, strict=True
            )
        ]
        blocks = list(np.where(codes < code_limits, codes, np.nan).T)
        for j, scale in self.answer_scales.items():
            blocks[j] = rank_levels(self.schema.categories[j] or [], scale, blocks[j])
        for j, levels in self.levels.items():
            column = blocks[j][:, None]
            indicators = column == np.arange(len(levels))
            blocks[j] = np.where(np.isnan(column), np.nan, indicators)
        return np.column_stack(blocks)

    def get_feature_names(self, column_names: list[str]) -> list[str]:
        """Return the names of the matrix's columns, given those of the table's."""
        feature_names = []
        for j, name in enumerate(column_names):
            if j in self.levels:
                feature_names += [f"{name}={level}" for level in self.levels[j]]
            else:
                feature_names.append(name)
        return feature_names
