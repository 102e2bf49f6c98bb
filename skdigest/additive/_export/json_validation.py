"""Check the keys and values of a JSON document, before a model is built from it.

``check_model`` then checks that the parts of that model agree with each other.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from skdigest._base.parameters import (
    BOOLEAN,
    NONE,
    Constraint,
    DictOf,
    InstanceOf,
    IntegerRange,
    ListOf,
    Options,
    RealRange,
)
from skdigest._inputs import (
    ANNUAL_RULES,
    CALENDAR_PARTS,
    NUMBER_KINDS,
    TOKEN_KINDS,
    find_offset_changes,
)
from skdigest.additive._survival.outcomes import DAYS

Fields = Mapping[str, Constraint]


def _is_numeric(value: Any) -> bool:
    try:
        array = np.array(value)
    except ValueError:  # the nested lists differ in length
        return False
    return array.dtype.kind in "iuf"


def _is_vector(value: Any) -> bool:
    return _is_numeric(value) and np.ndim(value) == 1


def _is_time_zone(value: Any) -> bool:
    try:
        find_offset_changes(value)
    except (KeyError, OSError, TypeError, ValueError):
        return False
    return isinstance(value, str) and bool(value)


def _is_annual_rule(value: Any) -> bool:
    return isinstance(value, str) and value in ANNUAL_RULES


def _make_tuple_constraint(*items: Constraint) -> Constraint:
    def is_valid(value: Any) -> bool:
        if not isinstance(value, list) or len(value) != len(items):
            return False
        return all(item.accepts(part) for item, part in zip(items, value, strict=True))

    return Constraint(f"[{', '.join(item.description for item in items)}]", is_valid)


_TEXT = InstanceOf(str, "a string")
_OBJECT = InstanceOf(dict, "an object")
_TRUE = Constraint("true", lambda value: value is True)
_COUNT = IntegerRange(0, 2**53)
# Days since 1970, in the years 1 to 9999.
_DAY = IntegerRange(-719_162, 2_932_896)
_NUMBER = RealRange(-np.inf)
_ARRAY = Constraint("finite numbers in lists of equal length", _is_numeric)
_VECTOR = Constraint("a list of finite numbers", _is_vector)
_SORTED = Constraint(
    "a sorted list of finite numbers",
    lambda value: _is_vector(value) and value == sorted(value),
)
_BOUNDS = Constraint(
    "[lower, upper]", lambda value: _SORTED.accepts(value) and len(value) == 2
)
_DTYPE = Constraint(
    "a numpy dtype such as '<i8'",
    lambda value: bool(re.fullmatch(r"[<>|][biufOSUMm]\d{0,6}(\[\w+\])?", str(value))),
)

_DOCUMENT_FIELDS: Fields = {
    "version": IntegerRange(1),
    "parameters": _OBJECT,
    "loss": _TEXT,
    "link": _TEXT,
    "classes": ListOf(_TEXT | _NUMBER | BOOLEAN) | NONE,
    "classes_dtype": _DTYPE | NONE,
    "has_feature_names": BOOLEAN,
    "column_labels": ListOf(_TEXT) | NONE,
    "features": ListOf(_OBJECT),
    "exposure_feature": _COUNT | NONE,
    "offset_feature": _COUNT | NONE,
    "special_values": ListOf(_make_tuple_constraint(_COUNT, _SORTED)),
    "monotonic": ListOf(_make_tuple_constraint(_COUNT, IntegerRange(-1, 1))),
    "summarized": BOOLEAN,
    "edits": ListOf(_OBJECT),
    "validation": _OBJECT | NONE,
    "intervals": _OBJECT | NONE,
    "backtest": _OBJECT | NONE,
    "intercept": _NUMBER | _VECTOR,
    "terms": ListOf(_OBJECT),
    "zero_terms": ListOf(_OBJECT),
    "pair_ranking": ListOf(_make_tuple_constraint(_TEXT, _TEXT, _NUMBER)),
    "n_iter": _COUNT,
    "dropped_rows": ListOf(_COUNT),
    "baseline_hazard": _OBJECT,
}
_BASELINE_HAZARD_FIELDS: Fields = {
    "times": _SORTED,
    "cumulative_hazard": _SORTED,
    "max_duration": _NUMBER,
    "unit": Options(DAYS) | NONE,
}
_SURVIVAL_VALIDATION_FIELDS: Fields = {
    "horizon": _NUMBER,
    "risk_groups": ListOf(_OBJECT),
}
_RISK_GROUP_FIELDS: Fields = {
    "times": _SORTED,
    "predicted": _VECTOR,
    "observed": _VECTOR,
}
_TERM_FIELDS: Fields = {
    "features": ListOf(_COUNT),
    "edges": ListOf(_SORTED),
    "scores": _ARRAY,
    "errors": _ARRAY,
    "weights": _ARRAY,
    "position": _COUNT,
}
_VALIDATION_FIELDS: Fields = {
    "n_rows": _COUNT,
    "figures": DictOf(_NUMBER),
    "share": _VECTOR,
    "predicted": _VECTOR,
    "observed": _VECTOR,
}
_INTERVAL_FIELDS: Fields = {"tables": ListOf(_OBJECT), "ratios": _SORTED}
_VERSION_3_FIELDS: dict[str, Fields] = {
    "validation": {"source": Options("bags", "selection", "X_val", "recalibrate")},
    "intervals": {"lower_ratios": _SORTED, "is_logarithmic": BOOLEAN},
}
_BACKTEST_FIELDS: Fields = {
    "feature": _COUNT,
    "end": _NUMBER,
    "errors": DictOf(_VECTOR),
    "growth": _make_tuple_constraint(*[RealRange(0, brackets="[)")] * 3),
    "intervals": _OBJECT,
}
_SCALE_TABLE_FIELDS: Fields = {
    "feature": IntegerRange(-1),
    "edges": _SORTED,
    "factors": ListOf(RealRange(0)),
}

_NUMBER_FORMAT: Fields = {
    "prefix": _TEXT,
    "suffix": _TEXT,
    "decimal": Options(".", ","),
    "words": ListOf(_TEXT),
    "infers_from_batch": _TRUE,
}
_FORMAT_FIELDS_BY_KIND: dict[str, Fields] = {
    **dict.fromkeys(NUMBER_KINDS, _NUMBER_FORMAT),
    "identifier": {},
    "free text": {
        "tokens": Options(*TOKEN_KINDS),
        "importance_scale": RealRange(0, brackets="[)"),
    },
    "time": {"pattern": _TEXT, "has_seconds": _TRUE},
    "duration": {"pattern": _TEXT, "has_seconds": _TRUE},
    "date": {
        "pattern": _TEXT,
        "order": Options("dmy", "mdy", "ymd"),
        "zone": Constraint("a time zone", _is_time_zone) | NONE,
        "utc_season": _TRUE,
        "hour_step": IntegerRange(1, 3600),
        "holidays": DictOf(ListOf(_DAY)),
        "special_days": ListOf(Constraint("a rule such as 'Jul 4'", _is_annual_rule)),
        "since": _COUNT,
        "elapsed_scaling": _make_tuple_constraint(_NUMBER, RealRange(0)),
        "offsets": Options("optional", "required"),
        "trend": Constraint("false", lambda value: value is False),
        "infers_from_batch": _TRUE,
    },
    "category": {
        "missing": _TEXT,
        "rest": _TEXT,
        "ordered": _TRUE,
        "other_rows": _COUNT,
        "other_kinds": ListOf(Options("numbers", "dates", "words")),
    },
}
_COLUMN_FIELDS: Fields = {
    "name": _TEXT,
    "kind": Options(*_FORMAT_FIELDS_BY_KIND),
    "categories": ListOf(_TEXT) | NONE,
    "counts": ListOf(_COUNT) | NONE,
    "bounds": _BOUNDS,
    "finite": _BOUNDS | NONE,
    "has_missing": BOOLEAN,
    "format": _OBJECT,
}
_CALENDAR_PART_FIELDS: Fields = {
    "name": _TEXT,
    "kind": Options(*CALENDAR_PARTS),
    "categories": NONE,
    "bounds": _BOUNDS,
    "column": _COUNT,
}


def check_document(document: dict[str, Any]) -> None:
    """Raise a ``ValueError`` that names the first invalid value.

    Which keys are required depends on the version, so reading one that is absent raises
    the ``KeyError``.
    """
    json.dumps(document, allow_nan=False)  # json.loads accepts NaN and infinity
    _check_fields(document, _DOCUMENT_FIELDS, "")
    _check_features(document)
    for key in ("terms", "zero_terms"):
        for index, term in enumerate(document.get(key, ())):
            _check_fields(term, _TERM_FIELDS, f"{key}[{index}].")
    for key in ("special_values", "monotonic"):
        _check_unique((feature for feature, _ in document.get(key, ())), key)
    for index, edit in enumerate(document.get("edits", ())):
        _check_fields(edit, {"action": _TEXT}, f"edits[{index}].", is_required=True)
    for key, fields in _VERSION_3_FIELDS.items():
        if document["version"] >= 3 and document[key] is not None:
            _check_fields(document[key], fields, f"{key}.", is_required=True)
    validation = document.get("validation")
    if validation is not None:
        _check_fields(validation, _VALIDATION_FIELDS, "validation.", is_required=True)
    if "baseline_hazard" in document:
        _check_survival(document["baseline_hazard"], validation or {})
    if document.get("intervals") is not None:
        _check_intervals(document["intervals"], "intervals.")
    backtest = document.get("backtest")
    if backtest is not None:
        _check_fields(backtest, _BACKTEST_FIELDS, "backtest.", is_required=True)
        _check_intervals(backtest["intervals"], "backtest.intervals.")
        if document["features"][backtest["feature"]]["kind"] != "date":
            raise ValueError("backtest.feature is not a date")


def _check_survival(baseline: dict[str, Any], validation: dict[str, Any]) -> None:
    _check_fields(
        baseline, _BASELINE_HAZARD_FIELDS, "baseline_hazard.", is_required=True
    )
    _check_fields(validation, _SURVIVAL_VALIDATION_FIELDS, "validation.")
    for index, group in enumerate(validation.get("risk_groups", ())):
        path = f"validation.risk_groups[{index}]"
        _check_fields(group, _RISK_GROUP_FIELDS, f"{path}.", is_required=True)
        if len({len(group[key]) for key in _RISK_GROUP_FIELDS}) > 1:
            raise ValueError(f"the arrays of {path} differ in length")


def _check_intervals(intervals: dict[str, Any], path: str) -> None:
    _check_fields(intervals, _INTERVAL_FIELDS, path)
    for index, table in enumerate(intervals["tables"]):
        table_path = f"{path}tables[{index}]."
        _check_fields(table, _SCALE_TABLE_FIELDS, table_path, is_required=True)


def _check_features(document: dict[str, Any]) -> None:
    features = document["features"]
    columns = [feature for feature in features if "column" not in feature]
    for index, feature in enumerate(features):
        path = f"features[{index}]."
        if index < len(columns):
            _check_column(feature, path)
        else:
            _check_fields(feature, _CALENDAR_PART_FIELDS, path, is_required=True)
    parts = ((part["column"], part["kind"]) for part in features[len(columns) :])
    _check_unique(parts, "the calendar parts in features")
    if len({column.get("finite") is None for column in columns}) != 1:
        raise ValueError("features must have columns, and finite in all or in none")

    names = [column["name"] for column in columns]
    labels = document["column_labels"]
    if document["has_feature_names"]:
        _check_unique(names, "the names in features")
    if labels is not None and (
        len(labels) != len(names) or (document["has_feature_names"] and labels != names)
    ):
        raise ValueError("column_labels does not match features")


def _check_column(column: dict[str, Any], path: str) -> None:
    _check_fields(column, _COLUMN_FIELDS, path)
    categories = column["categories"] or []
    _check_unique(categories, f"{path}categories")
    if column.get("counts") is not None and len(column["counts"]) != len(categories):
        raise ValueError(f"{path}counts does not match its categories")
    if "format" not in column:  # version 1
        return

    kind = column["kind"]
    column_format = column["format"]
    fields = {"literal": _TRUE, **_FORMAT_FIELDS_BY_KIND[kind]}
    unknown_keys = sorted(column_format.keys() - fields.keys())
    if unknown_keys:
        raise ValueError(f"{path}format has {unknown_keys}, unknown for a {kind}")
    _check_fields(column_format, fields, f"{path}format.")
    if kind == "date" and not column_format.keys() & {"zone", "literal"}:
        raise ValueError(f"{path}format lacks zone")
    if "offsets" in column_format and not column_format.get("zone"):
        raise ValueError(f"{path}format has offsets, but no zone")


def _check_fields(
    entry: dict[str, Any], fields: Fields, path: str, is_required: bool = False
) -> None:
    """Check the values of an object, whose position in the document is ``path``."""
    for key, constraint in fields.items():
        if is_required and key not in entry:
            raise ValueError(f"{path}{key} is absent")
        if key in entry and not constraint.accepts(entry[key]):
            raise ValueError(
                f"{path}{key} must be {constraint.description}; got {entry[key]!r:.80}"
            )


def _check_unique(values: Iterable[Any], description: str) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value!r} occurs {count} times in {description}")
