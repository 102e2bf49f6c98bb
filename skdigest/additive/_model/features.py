"""The features of a model: the columns of X, then the calendar parts of its dates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from skdigest._inputs import EXCLUDED_KINDS, Format, Schema
from skdigest.additive._target import FixedColumns


@dataclass(frozen=True, eq=False)
class FeatureSchema:
    """The name, kind and role of each feature, by its index in the codes."""

    schema: Schema
    column_names: list[str]
    fixed_columns: FixedColumns

    @classmethod
    def from_columns(
        cls, schema: Schema, names: np.ndarray | None, fixed_columns: FixedColumns
    ) -> Self:
        """Build the schema; without ``names``, the columns are x0, x1 and so on."""
        if names is None:
            column_names = [f"x{index}" for index in range(len(schema.formats))]
        else:
            column_names = list(names)
        return cls(schema, column_names, fixed_columns)

    @cached_property
    def names(self) -> list[str]:
        """The name of each feature."""
        return self.schema.get_feature_names(self.column_names)

    @property
    def n_columns(self) -> int:
        """The number of columns of X."""
        return len(self.column_names)

    def get_column(self, feature: int) -> int:
        """Return the index of the column of X that a feature comes from."""
        return self.schema.locate_feature(feature)[0]

    def get_source_columns(self, feature: int) -> list[int]:
        """Return the columns of X that a feature depends on."""
        return self.schema.get_source_columns(feature)

    def get_calendar_part(self, feature: int) -> str | None:
        """Return the name of a part, such as "weekday", or None for a column of X."""
        return self.schema.locate_feature(feature)[1]

    def get_format(self, feature: int) -> Format:
        """Return the format of a feature's column."""
        return self.schema.formats[self.get_column(feature)]

    def get_kind(self, feature: int) -> str:
        """Return a feature's calendar part, or else the kind of its column.

        A part with levels, such as the holiday, is a "category".
        """
        if self.get_calendar_part(feature) and self.get_levels(feature):
            return "category"
        return self.get_calendar_part(feature) or self.schema.kinds[feature]

    def get_levels(self, feature: int) -> list[str] | None:
        """Return a feature's categories, or None if it is numeric."""
        return self.schema.get_levels(feature)

    @cached_property
    def text_columns(self) -> list[int]:
        """The columns whose term scores tokens; their levels are the vocabulary."""
        schema = self.schema
        return [j for j in schema.text_columns if schema.kinds[j] == "free text"]

    def is_text(self, feature: int) -> bool:
        """Return whether a feature is one of ``text_columns``."""
        return feature in self.text_columns

    def is_eligible(self, feature: int) -> bool:
        """Return False for an exposure, offset, identifier or unused text: no term."""
        if feature in self.fixed_columns.indices:
            return False
        return self.is_text(feature) or self.get_kind(feature) not in EXCLUDED_KINDS
