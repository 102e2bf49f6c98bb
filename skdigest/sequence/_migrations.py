"""Convert the fitted state of older saved formats."""

from typing import Any

from skdigest._base.migrations import name_values, rename_keys

_FORMAT_3_ATTRIBUTES = {
    "keeps_order_": "has_position_features_",
    "longest_target_": "max_target_length_",
    "max_opening_": "max_consecutive_opens_",
}
# Submodules and parameters, which are the components of the keys of ``weights_``.
_FORMAT_3_WEIGHT_NAMES = {
    "asked": "question_match_vector",
    "carry": "reading_to_reading",
    "guess": "step_projection",
    "join": "joint_projection",
    "pointed": "pointer_projection",
    "recall": "reading_to_query",
    "restore": "reconstruct",
}


def migrate_sequence_estimator(state: dict[str, Any], version: int) -> None:
    """Migrate the attributes of any sequence estimator, in place."""
    architecture = state["architecture_"]
    if version < 2:
        for key in {"steps", "target_steps"} & architecture.keys():
            architecture[key] = name_values("kind size", architecture[key])
    if version < 3:
        rename_keys(state, _FORMAT_3_ATTRIBUTES)
        rename_keys(architecture, {"advances": "advances_pointer"})
        state["weights_"] = {
            _rename_weight(key): array for key, array in state["weights_"].items()
        }


def migrate_sequence_encoder(state: dict[str, Any], version: int) -> None:
    """Migrate the attributes of a ``SequenceEncoder``, in place."""
    if version < 2:
        state["keeps_order_"] = False
    migrate_sequence_estimator(state, version)


def _rename_weight(key: str) -> str:
    return ".".join(_FORMAT_3_WEIGHT_NAMES.get(name, name) for name in key.split("."))
