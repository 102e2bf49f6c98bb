"""Prepare a fitted module for inference, with equal results on a GPU and a CPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import nn

from skdigest._base.process_settings import SharedOverride
from skdigest._base.torch_modes import suspend_torch_modes
from skdigest._training.threads import count_pass_threads, use_threads

Module = TypeVar("Module", bound=nn.Module)


def _set_full_precision(restoration: ExitStack) -> None:
    """Disable TF32, and register the callbacks that restore torch's settings."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    if not hasattr(backends, "fp32_precision"):  # before torch 2.9
        restoration.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False
        # The flag cuda.matmul.allow_tf32 would restore "medium" as "high".
        precision = torch.get_float32_matmul_precision()
        restoration.callback(torch.set_float32_matmul_precision, precision)
        torch.set_float32_matmul_precision("highest")
        return
    # A setting that is unset reads as its parent. With parents first, only those that
    # were set need a change, and so restoring them is exact.
    for owner in (backends, cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul):
        if owner.fp32_precision != "ieee":
            restoration.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
            owner.fp32_precision = "ieee"


# TF32 has a 10-bit mantissa, and torch has only process-wide settings for it.
_WITHOUT_TF32 = SharedOverride(_set_full_precision)


@contextmanager
def prepare_inference(module: nn.Module, n_values: int) -> Iterator[None]:
    """Run ``module`` in full precision, with threads for ``n_values`` inputs."""
    weight = next(module.parameters(), None)
    is_cuda = weight is not None and weight.is_cuda
    with (
        suspend_torch_modes(),
        use_threads(count_pass_threads(module, n_values)),
        _WITHOUT_TF32 if is_cuda else nullcontext(),
    ):
        yield


def freeze_for_inference(module: Module) -> Module:
    """Freeze ``module`` in place; gradients with respect to its input still work."""
    module.eval().requires_grad_(False)
    if not any(weight.is_cuda for weight in module.parameters()):
        return module
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):
            # cuDNN has a backward pass only in training mode, which without dropout
            # equals evaluation mode.
            layer.train()
            layer.dropout = 0.0
    return module
