"""Set the learning rates of an optimizer, and save or load its state."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from skdigest._training.tensors import to_arrays, to_tensors


def move_learning_rates_to_device(optimizer: torch.optim.Optimizer) -> None:
    """Make each learning rate a tensor, which can change between a graph's replays."""
    for group in optimizer.param_groups:
        group["lr"] = group["params"][0].new_full((), group["lr"], dtype=torch.float32)


@contextmanager
def use_tensor_learning_rates(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Apply ``move_learning_rates_to_device`` for the length of the block."""
    rates = [group["lr"] for group in optimizer.param_groups]
    move_learning_rates_to_device(optimizer)
    try:
        yield
    finally:
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate


def set_learning_rates(optimizer: torch.optim.Optimizer, values: list[float]) -> None:
    """Set the learning rate of each parameter group; a tensor is changed in place."""
    for group, value in zip(optimizer.param_groups, values, strict=True):
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(value)
        else:
            group["lr"] = value


def save_optimizer_state(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """Return the state as plain data, with the name of the optimizer's class."""
    return {**to_arrays(optimizer.state_dict()), "kind": type(optimizer).__name__}


def load_optimizer_state(
    optimizer: torch.optim.Optimizer, saved_state: dict[str, Any]
) -> None:
    """Load the state of an optimizer with equal class and groups, but no settings."""
    groups = optimizer.state_dict()["param_groups"]
    saved_groups = saved_state["param_groups"]
    is_same_class = saved_state["kind"] == type(optimizer).__name__
    if not is_same_class or len(groups) != len(saved_groups):
        return
    for group, saved_group in zip(groups, saved_groups, strict=True):
        if "step" in saved_group:
            group["step"] = saved_group["step"]
    optimizer.load_state_dict(
        {"state": to_tensors(saved_state["state"]), "param_groups": groups}
    )
