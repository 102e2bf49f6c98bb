"""What the exports record about an estimator besides its model."""

from typing import Any, NamedTuple


class EstimatorMetadata(NamedTuple):
    """An estimator's class, its parameters, and the input and version of its fit."""

    class_name: str
    parameters: dict[str, Any]
    has_feature_names: bool
    column_labels: list[str] | None
    skdigest_version: str
