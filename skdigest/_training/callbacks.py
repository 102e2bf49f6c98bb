"""Validate the user's skorch callbacks, and access their nested parameters."""

import copy
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from skorch.callbacks import Callback, EpochScoring
from skorch.callbacks.scoring import ScoringBase


def index_callbacks(callbacks: Any) -> dict[str, Any]:
    """Return the callbacks by name; an unnamed one has the name of its class."""
    if not isinstance(callbacks, list | tuple):
        return {}
    return dict(map(_get_name_and_callback, callbacks))


def replace_callback_parameter(callbacks: Any, key: str, value: Any) -> list[Any]:
    """Return a copy of ``callbacks`` with ``key`` ("name__parameter") set."""
    name, _, parameter = key.partition("__")
    new_callbacks = copy_callbacks(callbacks)
    callbacks_by_name = index_callbacks(new_callbacks)
    callback: Any = callbacks_by_name.get(name)
    if not hasattr(callback, "get_params") or parameter not in callback.get_params():
        raise ValueError(
            f"Invalid parameter 'callbacks__{key}': write callbacks__name__parameter, "
            f"with a name from {list(callbacks_by_name)}."
        )
    callback.set_params(**{parameter: value})
    return new_callbacks


def prepare_callbacks(
    callbacks: Sequence[Any] | None,
    *,
    has_validation: bool,
    has_predictions: bool,
    title: str,
) -> list[Any]:
    """Return copies for one fit; raise for a callback that cannot work in it."""
    # Callbacks are stateful, and the originals are parameters of an estimator.
    new_callbacks = copy_callbacks(callbacks)
    monitors_accuracy = False
    records_accuracy = False
    for name, callback in map(_get_name_and_callback, new_callbacks):
        if not isinstance(callback, Callback):
            raise ValueError(f"callbacks must hold skorch callbacks; got {callback!r}.")
        reason = _find_incompatibility(callback, has_validation, has_predictions)
        if reason is not None:
            raise ValueError(f"{title} cannot run the callback {name}: {reason}.")
        monitors_accuracy |= _get_monitored_key(callback).startswith("valid_acc")
        records_accuracy |= getattr(callback, "name", None) == "valid_acc"
    if monitors_accuracy and not records_accuracy:
        # skorch's classifiers record this key by default.
        accuracy = EpochScoring("accuracy", lower_is_better=False, name="valid_acc")
        new_callbacks.insert(0, ("valid_acc", accuracy))
    return new_callbacks


def copy_callbacks(callbacks: Sequence[Any] | None) -> list[Any]:
    """Return deep copies, which share any attribute such as a writer or a file."""
    # One memo preserves references between callbacks, as of LoadInitState.
    memo: dict[int, Any] = {}

    def try_deep_copy(value: Any, fallback: Callable[[Any], Any]) -> Any:
        previous_keys = set(memo)
        try:
            return copy.deepcopy(value, memo)
        except (TypeError, RuntimeError, pickle.PicklingError):
            for key in memo.keys() - previous_keys:  # these copies may be incomplete
                del memo[key]
            return fallback(value)

    def copy_attributes(callback: Callback) -> Callback:
        duplicate = copy.copy(callback)
        memo[id(callback)] = duplicate
        for name, value in vars(callback).items():
            vars(duplicate)[name] = try_deep_copy(value, lambda shared: shared)
        return duplicate

    def copy_item(item: Any) -> Any:
        if isinstance(item, tuple | list):
            return tuple(map(copy_item, item))
        if isinstance(item, Callback):
            return try_deep_copy(item, copy_attributes)
        return item

    return [copy_item(item) for item in callbacks or ()]


def _find_incompatibility(
    callback: Any, has_validation: bool, has_predictions: bool
) -> str | None:
    """Return why ``callback`` would fail or have no effect, or None."""
    is_scoring = isinstance(callback, ScoringBase)
    monitor = _get_monitored_key(callback)
    # A function may score anything, but scikit-learn's scorers call predict.
    uses_scorer = is_scoring and (
        not callable(callback.scoring)
        or hasattr(callback.scoring, "get_metadata_routing")
    )
    if not has_predictions and (uses_scorer or monitor.startswith("valid_acc")):
        return "its network predicts no y to score. Monitor the loss instead"
    if not has_validation and is_scoring and not callback.on_train:
        return "this fit holds out no rows. Pass on_train=True"
    if not has_validation and monitor.startswith("valid_"):
        return (
            f"this fit holds out no rows, so it has no {monitor!r}. Pass "
            f"monitor={monitor.replace('valid_', 'train_')!r}"
        )
    if uses_scorer and not callback.use_caching:
        return "scores are computed from the cached outputs. Pass use_caching=True"
    if getattr(callback, "f_pickle", None):
        return "the skorch net exists only during fit. Pickle the estimator instead"
    return None


def _get_name_and_callback(item: Any) -> tuple[str, Any]:
    if isinstance(item, tuple | list) and len(item) == 2:
        return tuple(item)
    return type(item).__name__, item


def _get_monitored_key(callback: Any) -> str:
    return str(getattr(callback, "monitor", ""))
