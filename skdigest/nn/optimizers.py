"""Optimisers that torch lacks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# YellowFin's constants, as in its authors' algorithm and code.
CURVATURE_WINDOW = 20
WARM_UP_STEPS = 200


class YellowFin(torch.optim.Optimizer):
    """Momentum SGD that tunes its own step size and momentum.

    Parameters
    ----------
    params : iterable of Tensor
        The parameters to optimise, as one group.
    lr : float, default=1.0
        A factor on the tuned step size.
    beta : float, default=0.999
        The decay factor of its moving averages.
    """

    def __init__(
        self, params: Iterable[Any], lr: float = 1.0, beta: float = 0.999
    ) -> None:
        super().__init__(params, {"lr": lr, "beta": beta})
        if len(self.param_groups) > 1:
            raise ValueError(
                f"params of YellowFin must be one group; got {len(self.param_groups)}."
            )

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Take one step. Nothing is read back from the device.

        Parameters
        ----------
        closure : callable, default=None
            Computes the loss and its gradients again.

        Returns
        -------
        Tensor or None
            The closure's loss, if there is a closure.
        """
        loss = torch.enable_grad()(closure)() if closure else None
        (group,) = self.param_groups
        params = [param for param in group["params"] if param.requires_grad]
        state = self.state[params[0]]
        gradient = torch.cat([_flatten_gradient(param) for param in params])
        norm = gradient.norm().double() + 1e-15
        # state["highest"] is the maximum curvature, which is a squared gradient norm.
        # The tuner's input is clipped to ten times its root, and the step to the root.
        tuner_norm = norm.minimum(10 * state["highest"].sqrt()) if state else norm
        tuner_gradient = gradient * (tuner_norm / norm)
        rate, momentum = self._update_tuner(state, tuner_gradient, tuner_norm)
        clipped_norm = norm.minimum(state["highest"].sqrt())
        step_length = (group["lr"] * rate * clipped_norm).clamp(max=100)
        velocity = momentum * state.get("velocity", 0) - step_length / norm * gradient
        state["velocity"] = velocity
        updates = velocity.split([param.numel() for param in params])
        for param, update in zip(params, updates, strict=True):
            param += update.view_as(param)
        return loss

    def _update_tuner(
        self, state: dict[str, Any], gradient: Tensor, norm: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Update the statistics in ``state``; return the step size and momentum."""
        step = state.get("step", 0) + 1
        state["step"] = step
        beta = self.param_groups[0]["beta"]

        def update_average(name: str, value: Tensor) -> Tensor:
            """Update and return the bias-corrected moving average ``state[name]``."""
            weight = (1 - beta) / (1 - beta**step)
            state[name] = state.get(name, value).lerp(value, weight)
            return state[name]

        square = norm.square()
        previous_squares = state.get("recent", square[None])[1 - CURVATURE_WINDOW :]
        state["recent"] = torch.cat([previous_squares, square[None]])
        log_range = torch.stack(state["recent"].aminmax()).log()
        min_curvature, max_curvature = update_average("log_range", log_range).exp()
        state["highest"] = max_curvature
        mean_norm, mean_square = update_average("moments", torch.stack([norm, square]))
        mean_gradient = update_average("gradient", gradient)
        variance = (mean_square - mean_gradient.norm().square()).clamp(min=1e-6)
        distance = update_average("distance", mean_norm / mean_square)
        if step == 1:
            return norm.new_full((), 1e-4), norm.new_zeros(())
        rate, momentum = compute_rate_and_momentum(
            distance, variance, min_curvature, max_curvature
        )
        return rate * min(step / WARM_UP_STEPS, 1), momentum


def _flatten_gradient(param: Tensor) -> Tensor:
    gradient = torch.zeros_like(param) if param.grad is None else param.grad
    return gradient.flatten()


def compute_rate_and_momentum(
    distance: Tensor, variance: Tensor, min_curvature: Tensor, max_curvature: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the step size and momentum that are optimal for a noisy quadratic."""
    p = (distance * min_curvature).square() / (2 * variance)
    w = -(((p + (p**2 + 4 * p**3 / 27).sqrt()) / 2) ** (1 / 3))
    x = 1 + w - p / (3 * w)  # the root of p·x = (1 − x)³
    condition_number = max_curvature / min_curvature
    sqrt_momentum = x.maximum(1 - 2 / (condition_number.sqrt() + 1))
    return (1 - sqrt_momentum).square() / min_curvature, sqrt_momentum.square()


class SOAP(torch.optim.Optimizer):
    """AdamW in the eigenbasis of Shampoo's preconditioner (Vyas et al., 2024).

    A parameter's last two axes are a matrix, whose gradient is rotated on both sides.

    Parameters
    ----------
    params : iterable of Tensor
        The parameters to optimise.
    lr : float, default=0.003
        The step size.
    betas : tuple of float, default=(0.9, 0.99)
        The decay factors of the moving averages of the gradient and of its square.
    weight_decay : float, default=0.0
        The decoupled weight decay.
    period : int, default=40
        The number of steps between updates of the bases; at first they are more
        frequent.
    max_side : int, default=256
        Longer sides are not rotated, and neither are vectors.
    tie_break : float, default=0.0
        A value such as 0.001, relative to the mean eigenvalue, separates equal ones, so
        that rounding errors do not rotate the bases.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.003,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        period: int = 40,
        max_side: int = 256,
        tie_break: float = 0.0,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "weight_decay": weight_decay,
            "period": period,
            "max_side": max_side,
            "tie_break": tie_break,
            "step": 0,
        }
        super().__init__(params, defaults)
        self._device_step: Tensor | None = None

    @property
    def n_steps(self) -> int:
        """The steps so far, which ``state_dict`` keeps."""
        return int(self.param_groups[0]["step"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # load_state_dict calls this too
        self._device_step = None

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the parameters that have a gradient.

        Between two updates of the bases, the state changes in place and no Python
        number changes, as a CUDA graph requires.

        Parameters
        ----------
        closure : callable, default=None
            Computes the loss and its gradients.

        Returns
        -------
        Tensor or None
            The closure's loss, if there is a closure.
        """
        loss = torch.enable_grad()(closure)() if closure else None
        first_group = self.param_groups[0]
        if self._device_step is None:
            self._device_step = first_group["params"][0].new_full(
                (), self.n_steps, dtype=torch.float64
            )
        first_group["step"] += 1
        self._device_step += 1
        for group in self.param_groups:
            self._update_group(group, self._device_step)
        return loss

    def _update_group(self, group: dict[str, Any], step: Tensor) -> None:
        """Take AdamW's step in the bases of each parameter of ``group``."""
        weights = [param for param in group["params"] if param.grad is not None]
        if not weights:
            return
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            self._update_preconditioner(weight.grad, state, group)
        means = [state["mean"] for state in states]
        squares = [state["square"] for state in states]
        bases = [state["bases"] for state in states]
        beta1, beta2 = group["betas"]
        gradients = list(
            map(_rotate_matrix, (weight.grad for weight in weights), bases)
        )
        torch._foreach_lerp_(means, gradients, 1 - beta1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - beta2)
        scales = torch._foreach_sqrt(squares)
        torch._foreach_add_(scales, 1e-9)
        updates = list(
            map(_rotate_matrix_back, torch._foreach_div(means, scales), bases)
        )
        bias_correction = (1 - beta2**step).sqrt() / (1 - beta1**step)
        step_size = (group["lr"] * bias_correction).to(weights[0].dtype)
        torch._foreach_mul_(updates, step_size)
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_sub_(weights, updates)

    def _update_preconditioner(
        self, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]
    ) -> None:
        """Accumulate GGᵀ and GᵀG in ``state``, and periodically update their bases."""
        if not state:
            state["mean"], state["square"] = gradient.new_zeros(2, *gradient.shape)
            state["bases"] = {}
            state["moments"] = {}
            for side in (-2, -1) if gradient.ndim > 1 else ():
                size = gradient.shape[side]
                if 1 < size <= group["max_side"]:
                    shape = (*gradient.shape[:-2], size, size)
                    state["moments"][side] = gradient.new_zeros(shape)
        if self.n_steps % 2:  # every second gradient is sufficient
            return
        for side, moment in state["moments"].items():
            rows = gradient if side == -2 else gradient.mT
            torch.add(rows @ rows.mT, moment, alpha=0.95, out=moment)
        if self.n_steps % group["period"] == 0 or self.n_steps in (4, 8, 16):
            self._update_bases(state, group["tie_break"])

    def _update_bases(self, state: dict[str, Any], tie_break: float) -> None:
        """Compute new bases, and express the moving averages in them."""
        for side, moment in state["moments"].items():
            new_basis = _compute_eigenvectors(moment, tie_break)
            old_basis = state["bases"].get(side)
            rotation = new_basis if old_basis is None else old_basis.mT @ new_basis
            mean = _rotate_matrix(state["mean"], {side: rotation})
            square = _rotate_matrix(state["square"], {side: rotation.square()})
            state["mean"].copy_(mean)
            state["square"].copy_(square)
            state["bases"].setdefault(side, new_basis).copy_(new_basis)


def _compute_eigenvectors(moment: Tensor, tie_break: float) -> Tensor:
    """Return the eigenvectors, after adding increasing values to the diagonal."""
    matrix = moment.double().nan_to_num()
    diagonal = matrix.diagonal(dim1=-2, dim2=-1)
    increments = torch.linspace(
        0, tie_break, diagonal.shape[-1], device=matrix.device, dtype=matrix.dtype
    )
    diagonal += diagonal.mean(dim=-1, keepdim=True) * increments
    return torch.as_tensor(torch.linalg.eigh(matrix)[1].to(moment))


def _rotate_matrix(matrix: Tensor, bases: dict[int, Tensor]) -> Tensor:
    """Express a matrix in a basis for its columns (-2) and one for its rows (-1)."""
    for side, basis in bases.items():
        matrix = basis.mT @ matrix if side == -2 else matrix @ basis
    return matrix


def _rotate_matrix_back(matrix: Tensor, bases: dict[int, Tensor]) -> Tensor:
    return _rotate_matrix(matrix, {side: basis.mT for side, basis in bases.items()})
