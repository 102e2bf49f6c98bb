"""Invertible networks in the style of RealNVP (Dinh et al., 2017)."""

import torch
from torch import Generator, Tensor, nn

from skdigest.nn.layers import dense_stack


class AffineCoupling(nn.Module):
    """Map x to (x + t)·exp(w·tanh s), where s and t depend on a second input.

    Parameters
    ----------
    n_features : int
        The number of transformed columns.
    n_given : int
        The number of columns of the second input.
    hidden_size : int
        The width of the two hidden layers.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    """

    def __init__(
        self, n_features: int, n_given: int, hidden_size: int, generator: Generator
    ) -> None:
        super().__init__()
        sizes = (n_given, hidden_size, hidden_size, 2 * n_features)
        self.conditioner = dense_stack(sizes, nn.ReLU, generator, start_at_zero=True)
        self.bound = nn.Parameter(
            torch.ones(n_features, device=generator.device, dtype=torch.float32)
        )

    def _compute_shift_and_log_scale(self, given: Tensor) -> tuple[Tensor, Tensor]:
        shift, scale = self.conditioner(given).chunk(2, dim=1)
        return shift, self.bound * scale.tanh()

    def forward(self, x: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        """Shift and scale x.

        Parameters
        ----------
        x : Tensor of shape (n, n_features)
            The columns to transform.
        given : Tensor of shape (n, n_given)
            The conditioning input.

        Returns
        -------
        z : Tensor of shape (n, n_features)
            The result.
        log_determinant : Tensor of shape (n,)
            That of the Jacobian in x.
        """
        shift, log_scale = self._compute_shift_and_log_scale(given)
        return (x + shift) * log_scale.exp(), log_scale.sum(dim=1)

    def inverse(self, z: Tensor, given: Tensor) -> Tensor:
        """Invert ``forward``.

        Parameters
        ----------
        z : Tensor of shape (n, n_features)
            A result of ``forward``.
        given : Tensor of shape (n, n_given)
            The conditioning input of that call.

        Returns
        -------
        Tensor of shape (n, n_features)
            The original x.
        """
        shift, log_scale = self._compute_shift_and_log_scale(given)
        return z * (-log_scale).exp() - shift


class CouplingFlow(nn.Module):
    """Couplings that transform the even and the odd columns alternately.

    It starts as the identity. A single column without a context is
    unchanged.

    Parameters
    ----------
    n_features : int
        The number of columns.
    n_couplings : int
        The number of coupling layers.
    hidden_size : int
        The width of each coupling's hidden layers.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    n_context : int, default=0
        The width of a ``context`` that each coupling is conditioned on.
    """

    def __init__(
        self,
        n_features: int,
        n_couplings: int,
        hidden_size: int,
        generator: Generator,
        n_context: int = 0,
    ) -> None:
        super().__init__()
        # Index 0 is for the even columns, and 1 for the odd ones.
        sizes = (n_features - n_features // 2, n_features // 2)
        n_given = (sizes[1] + n_context, sizes[0] + n_context)
        parities = [index % 2 for index in range(n_couplings)]
        # The half that each coupling transforms.
        self.turns = [
            parity for parity in parities if sizes[parity] and n_given[parity]
        ]
        self.couplings = nn.ModuleList(
            AffineCoupling(sizes[parity], n_given[parity], hidden_size, generator)
            for parity in self.turns
        )

    def forward(
        self, x: Tensor, context: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Map rows to the latent space.

        Parameters
        ----------
        x : Tensor of shape (n, n_features)
            The rows.
        context : Tensor of shape (n, n_context), default=None
            An additional conditioning input of each coupling.

        Returns
        -------
        z : Tensor of shape (n, n_features)
            The latent rows.
        log_determinant : Tensor of shape (n,)
            That of the Jacobian.
        """
        halves = [x[:, 0::2], x[:, 1::2]]
        log_determinant = x.new_zeros(len(x))
        for parity, coupling in zip(self.turns, self.couplings, strict=True):
            inputs = _get_coupling_inputs(halves, parity, context)
            halves[parity], log_scale_sum = coupling(*inputs)
            log_determinant = log_determinant + log_scale_sum
        return _interleave_columns(*halves), log_determinant

    def inverse(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        """Return the rows whose latent rows are ``z``.

        Parameters
        ----------
        z : Tensor of shape (n, n_features)
            The latent rows.
        context : Tensor of shape (n, n_context), default=None
            An additional conditioning input of each coupling.

        Returns
        -------
        Tensor of shape (n, n_features)
            The rows.
        """
        halves = [z[:, 0::2], z[:, 1::2]]
        for parity, coupling in zip(
            self.turns[::-1], self.couplings[::-1], strict=True
        ):
            assert isinstance(coupling, AffineCoupling)
            inputs = _get_coupling_inputs(halves, parity, context)
            halves[parity] = coupling.inverse(*inputs)
        return _interleave_columns(*halves)


def _get_coupling_inputs(
    halves: list[Tensor], parity: int, context: Tensor | None
) -> tuple[Tensor, Tensor]:
    other = halves[1 - parity]
    given = other if context is None else torch.cat([other, context], dim=1)
    return halves[parity], given


def _interleave_columns(even: Tensor, odd: Tensor) -> Tensor:
    rows = even.new_empty(len(even), even.shape[1] + odd.shape[1])
    rows[:, 0::2] = even
    rows[:, 1::2] = odd
    return rows
