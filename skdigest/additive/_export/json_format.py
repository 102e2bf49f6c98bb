"""Write and read a model as JSON. docs/ga2m_reference.md documents every key."""

import json
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from skdigest._base.estimator import load_with_state
from skdigest._base.parameters import check_parameters
from skdigest.additive._export.json_validation import check_document
from skdigest.additive._export.metadata import EstimatorMetadata
from skdigest.additive._migrations import read_json_version_1_schema
from skdigest.additive._model.consistency import check_score_range
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._model.terms import ModelTerm
from skdigest.preprocessing import TableEncoder

FORMAT_NAME = "skdigest.ga2m"
# A document of this version describes the saved state of the format of the same number.
JSON_VERSION = 3

_DAMAGE_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

JSONObject = dict[str, Any]


def write_json(model: AdditiveModel, metadata: EstimatorMetadata) -> str:
    """Return the JSON text. Python prints floats so that they read back exactly."""
    parameters = dict(metadata.parameters)
    if parameters.get("loss", "auto") != "auto":  # set_params may have changed it
        parameters["loss"] = model.loss_config.name
    terms, zero_terms = _write_terms(model.terms)
    document = {
        "format": FORMAT_NAME,
        "version": JSON_VERSION,
        "estimator": metadata.class_name,
        "parameters": {
            name: _write_parameter(value) for name, value in parameters.items()
        },
        "loss": model.loss_config.name,
        "link": model.link,
        "classes": model.classes,
        "classes_dtype": None if model.classes is None else model.classes.dtype.str,
        "has_feature_names": metadata.has_feature_names,
        "column_labels": metadata.column_labels,
        "features": _write_features(model.drop_unused_levels()),
        "exposure_feature": model.fixed_columns.exposure,
        "offset_feature": model.fixed_columns.offset,
        "special_values": list(model.special_values.items()),
        "monotonic": list(model.monotonic_signs.items()),
        "summarized": model.is_summarized,
        "dropped_rows": model.dropped_rows,
        "edits": model.edits,
        "validation": model.validation,
        "intervals": model.intervals,
        "backtest": model.backtest,
        "intercept": model.intercept,
        "terms": terms,
        "zero_terms": zero_terms,
        "pair_ranking": model.pair_ranking,
        "n_iter": model.n_iter,
    }
    if model.baseline_hazard is not None:
        document["baseline_hazard"] = model.baseline_hazard
    return json.dumps(document, allow_nan=False, default=_convert_to_builtin)


def read_json(text: str | bytes, estimator_classes: Iterable[type]) -> Any:
    """Return a fitted instance of the class that the document names."""
    try:
        document = json.loads(text)
    except ValueError as error:
        raise ValueError(f"text is not valid JSON: {error}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise ValueError(
            f'This JSON is not a GA2M: it lacks "format": "{FORMAT_NAME}".'
        )
    if document.get("version") not in range(1, JSON_VERSION + 1):
        raise ValueError(
            f"This GA2M has JSON version {document.get('version')!r}, and this "
            f"skdigest reads versions up to {JSON_VERSION}. Upgrade skdigest."
        )
    class_by_name = {cls.__name__: cls for cls in estimator_classes}
    try:
        check_document(document)
        with np.errstate(over="raise"):
            estimator = _load_estimator(document, class_by_name[document["estimator"]])
        parameters = estimator.get_params()
        check_parameters(document["estimator"], parameters, estimator._constraints)
        check_score_range(estimator._get_model())
        return estimator
    except _DAMAGE_ERRORS as error:
        raise ValueError(f"This GA2M JSON is damaged: {error!r}") from error


def _write_parameter(value: Any) -> Any:
    if isinstance(value, Mapping):  # JSON would convert integer keys to strings
        return {"items": list(value.items())}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    return value


def _write_terms(terms: list[ModelTerm]) -> tuple[list[JSONObject], list[JSONObject]]:
    """Return the entries of "terms" and of "zero_terms"."""
    entries = []
    zero_entries = []
    for index, term in enumerate(terms):
        entry: JSONObject = {"features": term.features, "weights": term.weights}
        has_bins = term.is_pair or len(term.edges[0]) > 0
        if has_bins or term.scores.any() or term.errors.any():
            entry.update(edges=term.edges, scores=term.scores, errors=term.errors)
            entries.append(entry)
        else:
            entry.update(position=index)
            zero_entries.append(entry)
    return entries, zero_entries


def _write_features(model: AdditiveModel) -> list[JSONObject]:
    """Return the entries of "features"."""
    schema = model.features.schema
    entries = []
    for feature, name in enumerate(model.features.names):
        entry: JSONObject = {
            "name": name,
            "kind": model.features.get_kind(feature),
            "categories": None,
            "bounds": model.feature_bounds[feature],
        }
        part = model.features.get_calendar_part(feature)
        if part is not None:
            entry["kind"] = part
            entry["column"] = model.features.get_column(feature)
        else:
            entry["categories"] = schema.categories[feature]
            entry["counts"] = schema.category_counts[feature]
            entry["format"] = dict(schema.formats[feature])
            del entry["format"]["kind"]
            entry["has_missing"] = schema.has_missing[feature]
            entry["finite"] = (
                None if schema.bounds is None else schema.bounds[:, feature]
            )
        entries.append(entry)
    return entries


def _convert_to_builtin(value: Any) -> Any:
    """Convert a range, set or numpy value to lists and numbers, and a date to text."""
    if isinstance(value, range | Set):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _load_estimator(document: JSONObject, estimator_class: type) -> Any:
    """Load the document as saved state, which migrates and checks it."""
    version = document["version"]
    state = _read_column_state(document) | _read_term_state(document)
    state |= {
        "feature_bounds_": _read_finite_array(
            [feature["bounds"] for feature in document["features"]], "bounds"
        ),
        "loss_": document["loss"],
        "link_": document["link"],
        "intercept_": _read_finite_array(document["intercept"], "intercept")[()],
        "exposure_feature_": document["exposure_feature"],
        "pair_ranking_": list(map(tuple, document["pair_ranking"])),
        "n_iter_": document["n_iter"],
    }
    if document["classes"] is not None:
        state["classes_"] = _read_classes(
            document["classes"], np.dtype(document["classes_dtype"])
        )
    if version >= 2:
        state |= {
            "offset_feature_": document["offset_feature"],
            "special_values_": {
                feature: _read_finite_array(values, "special_values")
                for feature, values in document["special_values"]
            },
            "monotonic_cst_": dict(document["monotonic"]),
            "summarized_": bool(document["summarized"]),
            "edits_": document["edits"],
            "validation_": _read_validation(document["validation"]),
            "intervals_": _read_intervals(document["intervals"]),
        }
    if version >= 3:
        state["backtest_"] = _read_backtest(document["backtest"])
        state["dropped_rows_"] = np.array(document["dropped_rows"], np.intp)
    if "baseline_hazard" in document:
        state["baseline_hazard_"] = _convert_arrays(
            document["baseline_hazard"], ("times", "cumulative_hazard")
        )
    parameters = {
        name: _read_parameter(value) for name, value in document["parameters"].items()
    }
    estimator = load_with_state(estimator_class(**parameters), state, version)
    if estimator.loss not in ("auto", estimator.loss_):
        raise ValueError(
            f"the parameter loss={estimator.loss!r} and the fitted loss "
            f"{estimator.loss_!r} do not agree"
        )
    return estimator


def _read_parameter(value: Any) -> Any:
    if isinstance(value, list):
        return [tuple(item) if isinstance(item, list) else item for item in value]
    return dict(value["items"]) if isinstance(value, dict) else value


def _read_column_state(document: JSONObject) -> dict[str, Any]:
    """Return the attributes that describe the columns of X, with ``encoder_``."""
    columns = [feature for feature in document["features"] if "column" not in feature]
    state = {
        "n_features_in_": len(columns),
        "column_labels_": document["column_labels"],
        "column_formats_": {},
    }
    if document["has_feature_names"]:
        names = [column["name"] for column in columns]
        state["feature_names_in_"] = np.array(names, object)
    version = document["version"]
    if version < 2:
        schema_state = read_json_version_1_schema(columns)
    else:
        schema_state = _read_schema(columns, document["features"][len(columns) :])
    encoder = load_with_state(
        TableEncoder(encoding="ordinal"), state | schema_state, version
    )
    return state | {"encoder_": encoder}


def _read_schema(
    columns: list[JSONObject], calendar_parts: list[JSONObject]
) -> dict[str, Any]:
    """Return the encoder's attributes that hold its ``Schema``."""
    bounds = None
    if columns[0]["finite"] is not None:
        finite_bounds = [column["finite"] for column in columns]
        bounds = _read_finite_array(finite_bounds, "finite").T
    counts = [column.get("counts") for column in columns]  # version 2 has none
    return {
        "categories_": [column["categories"] for column in columns],
        "formats_": [{"kind": column["kind"]} | column["format"] for column in columns],
        "category_counts_": [
            None if values is None else np.array(values, int) for values in counts
        ],
        "has_missing_": np.array([column["has_missing"] for column in columns], bool),
        "bounds_": bounds,
        "text_projections_": {},
        "calendar_": [(part["column"], part["kind"]) for part in calendar_parts],
    }


def _read_term_state(document: JSONObject) -> dict[str, Any]:
    """Return the ``term_*_`` attributes, with the zero terms at their indices."""
    terms = list(document["terms"])
    zeros = np.zeros((2, *np.shape(document["intercept"])))
    for term in document.get("zero_terms", ()):
        if term["position"] > len(terms):
            raise ValueError(f"a zero term has the position {term['position']}")
        zero_term = term | {"edges": [[]], "scores": zeros, "errors": zeros}
        terms.insert(term["position"], zero_term)

    def read_arrays(key: str) -> list[np.ndarray]:
        return [_read_finite_array(term[key], key) for term in terms]

    return {
        "term_features_": [tuple(term["features"]) for term in terms],
        "term_edges_": [
            [_read_finite_array(edges, "edges") for edges in term["edges"]]
            for term in terms
        ],
        "term_scores_": read_arrays("scores"),
        "term_errors_": [errors.astype(np.float32) for errors in read_arrays("errors")],
        "term_weights_": read_arrays("weights"),
    }


def _read_classes(labels: list[Any], dtype: np.dtype) -> np.ndarray:
    # A fixed-width string dtype would truncate a label that was edited.
    classes = np.array(labels, str if dtype.kind == "U" else dtype)
    if json.loads(json.dumps(classes, default=_convert_to_builtin)) != labels:
        raise ValueError(f"the classes {labels} do not have the dtype {dtype}")
    return classes


def _read_validation(validation: JSONObject | None) -> JSONObject | None:
    if validation is None:
        return None
    validation = _convert_arrays(validation, ("share", "predicted", "observed"))
    if "risk_groups" in validation:
        validation["risk_groups"] = [
            _convert_arrays(group, ("times", "predicted", "observed"))
            for group in validation["risk_groups"]
        ]
    return validation


def _convert_arrays(entry: JSONObject, keys: Iterable[str]) -> JSONObject:
    """Return a copy of ``entry`` in which the lists at ``keys`` are arrays."""
    return entry | {key: _read_finite_array(entry[key], key) for key in keys}


def _read_intervals(intervals: JSONObject | None) -> JSONObject | None:
    if intervals is None:
        return None
    tables = []
    for table in intervals["tables"]:
        edges = _read_finite_array(table["edges"], "edges")
        factors = _read_finite_array(table["factors"], "factors")
        if len(factors) != len(edges) + 2:
            raise ValueError("a table of the intervals does not match its edges")
        tables.append(table | {"edges": edges, "factors": factors})
    keys = intervals.keys() & {"ratios", "lower_ratios"}  # version 2 has the first
    ratios = {key: _read_finite_array(intervals[key], key) for key in keys}
    if any(len(values) != len(intervals["ratios"]) for values in ratios.values()):
        raise ValueError("the intervals' ratios and lower_ratios differ in length")
    return intervals | {"tables": tables} | ratios


def _read_backtest(backtest: JSONObject | None) -> JSONObject | None:
    if backtest is None:
        return None
    errors = {
        name: _read_finite_array(values, name)
        for name, values in backtest["errors"].items()
    }
    if len(set(map(len, errors.values()))) != 1 or "days ahead" not in errors:
        raise ValueError("the backtest's errors do not match its horizons")
    return backtest | {
        "errors": errors,
        "growth": _read_finite_array(backtest["growth"], "growth"),
        "intervals": _read_intervals(backtest["intervals"]),
    }


def _read_finite_array(values: Any, key: str) -> np.ndarray:
    array = np.array(values, dtype=np.float64)
    is_finite = np.isfinite(array)
    if not is_finite.all():
        raise ValueError(
            f"{key} must contain only finite numbers; got {array[~is_finite][0]}"
        )
    return array
