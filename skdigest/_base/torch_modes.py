"""Suspend the torch modes of the caller, without importing torch."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def suspend_torch_modes() -> Iterator[None]:
    """Leave ``torch.inference_mode`` and ``torch.autocast`` in this thread.

    Tensors created in inference mode can never be used with gradients, and autocast
    would change results and their dtype. Also usable as a decorator.
    """
    # Another thread may be importing torch; no mode is active before that ends.
    torch = sys.modules.get("torch")
    with ExitStack() as stack:
        if torch is not None and hasattr(torch, "autocast"):
            if torch.is_inference_mode_enabled():
                stack.enter_context(torch.inference_mode(False))
            for device_type in ("cpu", "cuda"):
                if torch.is_autocast_enabled(device_type):
                    stack.enter_context(torch.autocast(device_type, enabled=False))
        yield
