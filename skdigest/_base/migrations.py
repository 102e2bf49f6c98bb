"""The migration steps that all estimators share, and tools for ``_migrations.py``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from skdigest._base.serialization import FORMAT_VERSION


def migrate_estimator(
    state: dict[str, Any], version: int, migrate_family: Callable[[int], None]
) -> None:
    """Convert an estimator's ``__dict__`` from format ``version``, in place."""
    rename_keys(state, {"_own_attributes": "_fitted_attribute_names"})
    subclass_attributes: set[str] = set()
    if version < 2:
        state["skdigest_version_"] = "0.1.0"
        if "column_labels_" in state:
            state["column_formats_"] = {}
    else:
        subclass_attributes = set(state) - set(state["_fitted_attribute_names"])
    migrate_family(version)
    state["format_version_"] = FORMAT_VERSION
    state["_fitted_attribute_names"] = sorted(
        name for name in state.keys() - subclass_attributes if name.endswith("_")
    )


def rename_keys(mapping: dict[str, Any], new_names: Mapping[str, str]) -> None:
    """Rename the keys in ``new_names`` that are present, in place and in order."""
    items = [(new_names.get(key, key), value) for key, value in mapping.items()]
    mapping.clear()
    mapping.update(items)


def name_values(names: str, values: Sequence[Any]) -> dict[str, Any]:
    """Return a dict of values stored by position; ``names`` is space-separated."""
    return dict(zip(names.split(), values, strict=True))
