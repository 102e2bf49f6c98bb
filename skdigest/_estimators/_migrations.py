"""Migrations of state that several families store."""

from typing import Any

from skdigest._base.migrations import rename_keys


def migrate_table_output(state: dict[str, Any], version: int) -> None:
    """Migrate the ``OutputSchema`` and ``DiscreteEncoding`` of a generative model."""
    if version < 3:
        rename_keys(
            state, {"form_": "output_schema_", "outcomes_": "discrete_encoding_"}
        )
        rename_keys(state.get("output_schema_", {}), {"few": "discrete_values"})
        rename_keys(
            state.get("discrete_encoding_", {}),
            {"caps": "max_codes", "known": "observed_values"},
        )


def migrate_word_vectors(state: dict[str, Any], version: int) -> None:
    """Migrate the attributes of a ``BaseWordVectorEstimator``."""
    if version < 2 and "embedding_" in state:
        state["uses_spelling_"] = False
    if version < 3:
        rename_keys(state, {"uses_spelling_": "uses_character_ngrams_"})
