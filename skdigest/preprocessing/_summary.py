"""Describe how each column of a table is read, for ``column_table``."""

from typing import Any

import numpy as np

from skdigest._inputs import EXCLUDED_KINDS, Format, Schema

_UNIT_BY_KIND = {
    "date": "trend",
    "time": "seconds since midnight",
    "duration": "seconds",
}
_TOKENS_BY_KIND = {
    "words": "words, word pairs and stems",
    "characters": "words, word pairs and character n-grams",
}


def summarize_schema(schema: Schema, names: list[str]) -> dict[str, np.ndarray]:
    """Return the table that ``TableEncoder.column_table`` documents."""
    kinds = schema.kinds[: len(names)]
    columns: dict[str, list[Any]] = {
        "column": names,
        "kind": kinds,
        "read_as": [_describe_column(schema, j) for j in range(len(names))],
        "used": [
            kind not in EXCLUDED_KINDS or j in schema.text_columns
            for j, kind in enumerate(kinds)
        ],
        "has_missing": schema.has_missing[: len(names)].tolist(),
    }
    return {
        name: np.array(values, bool if isinstance(values[0], bool) else object)
        for name, values in columns.items()
    }


def _describe_column(schema: Schema, index: int) -> str:
    column_format = schema.formats[index]
    levels = schema.categories[index]
    text_details = _describe_tokens(schema, index)
    if column_format["kind"] in EXCLUDED_KINDS:
        return "; ".join(text_details) or "left out"
    if levels is not None:
        details = _describe_categories(column_format, len(levels))
        return "; ".join(details + text_details)
    details = _describe_quantity(column_format)
    parts = [part for j, part in schema.calendar if j == index]
    if parts:
        details.append(f"with {', '.join(parts)}")
    return "; ".join(details)


def _describe_tokens(schema: Schema, index: int) -> list[str]:
    if index not in schema.text_columns:
        return []
    description = _TOKENS_BY_KIND[schema.formats[index]["tokens"]]
    if index in schema.text_projections:
        n_components = sum(item.get("column") == index for item in schema.formats)
        return [f"{n_components} components of {description}"]
    return [description]


def _describe_categories(column_format: Format, n_levels: int) -> list[str]:
    if not n_levels:
        return [
            "no stored categories" if "other_rows" in column_format else "no values"
        ]
    details = [f"{n_levels:,} categories"]
    if "other_rows" in column_format:
        details.append(f"{column_format['other_rows']:,} rows of rarer ones")
    if "rest" in column_format:
        details.append(f"rare values are {column_format['rest']}")
    if "missing" in column_format:
        details.append(f"{column_format['missing']!r} is missing")
    return details


def _describe_quantity(column_format: Format) -> list[str]:
    if "words" in column_format:
        return [f"{' and '.join(column_format['words'])} as 0 and 1"]
    quantity = _UNIT_BY_KIND.get(column_format["kind"], "numbers")
    if "trend" in column_format:
        quantity = "no trend"
    unit = column_format.get("prefix", "") + column_format.get("suffix", "").strip()
    details = [f"{quantity} in {unit}" if unit else quantity]
    if column_format.get("decimal") == ",":
        details.append("decimal comma")
    if column_format["kind"] == "date":
        details += filter(None, map(column_format.get, ("pattern", "zone")))
    return details
