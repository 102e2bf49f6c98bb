"""Append the components of a table's text columns to its schema and codes."""

from dataclasses import replace
from typing import Any

import numpy as np

from skdigest._inputs.schema import COMPONENT_KIND, Schema
from skdigest._inputs.table import Table
from skdigest._inputs.text_projection import TextProjection, fit_text_projection
from skdigest._inputs.tokens import read_texts
from skdigest._stats.extremes import compute_column_bounds
from skdigest._stats.subsampling import subsample_rows

# A time bound on the rows that a projection is fitted on.
MAX_PROJECTION_ROWS = 50_000

# By column index, the fields of a ``TextProjection``.
Projections = dict[int, dict[str, Any]]


def fit_text_projections(
    schema: Schema, table: Table, rows: np.ndarray | slice, max_components: int
) -> Projections:
    """Fit a projection of each text column whose tokens vary within ``rows``."""
    projections = {}
    for j in schema.text_columns:
        texts, row_indices = read_texts(table, j)
        sample = subsample_rows(row_indices[rows], MAX_PROJECTION_ROWS)
        projection = fit_text_projection(
            [texts[i] for i in sample.tolist()],
            schema.formats[j]["tokens"],
            max_components,
        )
        if projection is not None:
            projections[j] = projection
    return projections


def append_text_components(
    schema: Schema,
    table: Table,
    codes: np.ndarray,
    rows: np.ndarray | slice,
    projections: Projections,
) -> tuple[Schema, np.ndarray]:
    """Return the schema and all rows' codes; text without a projection is not used."""
    formats = [dict(column_format) for column_format in schema.formats]
    for j in set(schema.text_columns) - set(projections):
        del formats[j]["tokens"]
    for j, projection in projections.items():
        n_components = TextProjection(**projection).n_components
        formats += [{"kind": COMPONENT_KIND, "column": j} for _ in range(n_components)]

    n_added = len(formats) - len(schema.formats)
    schema = replace(
        schema,
        formats=formats,
        categories=schema.categories + [None] * n_added,
        category_counts=schema.category_counts + [None] * n_added,
        has_missing=np.append(schema.has_missing, np.zeros(n_added, bool)),
        text_projections=projections,
    )
    components = schema.compute_text_components(table)
    component_bounds, _ = compute_column_bounds(components[rows])
    bounds = np.hstack([np.asarray(schema.bounds), component_bounds])
    codes = np.asfortranarray(np.hstack([codes, components]))
    return replace(schema, bounds=bounds), codes
