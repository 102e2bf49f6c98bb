"""An exponential moving average of a module's weights."""

from collections.abc import Iterable

import torch
from torch import Tensor


class WeightAverage:
    """Averages the weights over about the last ``n_steps`` steps, and fewer at first.

    The module contains either the trained or the averaged weights. The other set is
    in ``inactive_weights``.
    """

    def __init__(self, weights: Iterable[Tensor], n_steps: float) -> None:
        self.module_weights = [weight.detach() for weight in weights]
        self.inactive_weights = [weight.clone() for weight in self.module_weights]
        self.min_rate = 1 / n_steps
        # A tensor, as a CUDA graph would replay a Python number's first value.
        self.n_updates = self.module_weights[0].new_zeros((), dtype=torch.float32)
        self.is_active = False

    def update_average(self) -> None:
        """Move the average, which must be inactive, towards the module's weights."""
        self.n_updates += 1
        rate = (4 / (self.n_updates + 3)).clamp(min=self.min_rate)
        rates = [rate] * len(self.module_weights)
        torch._foreach_lerp_(self.inactive_weights, self.module_weights, rates)

    def set_active(self, is_active: bool) -> None:
        """Load the averaged weights into the module if true, else the trained ones."""
        if is_active == self.is_active:
            return
        previous_weights = [weight.clone() for weight in self.module_weights]
        torch._foreach_copy_(self.module_weights, self.inactive_weights)
        torch._foreach_copy_(self.inactive_weights, previous_weights)
        self.is_active = is_active
