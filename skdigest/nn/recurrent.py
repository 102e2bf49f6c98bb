"""A GRU for series with missing values (Luo, Cai, Zhang, Xu and Yuan, 2018)."""

from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.autograd.function import once_differentiable

from skdigest.nn.layers import init_uniform


class GRUICell(nn.Module):
    """A GRU whose state first decays by β = exp(−max(0, Wδ + b)).

    δ holds the time since each variable was last observed.

    Parameters
    ----------
    n_inputs : int
        The size of a step's input.
    n_lags : int
        The size of δ.
    hidden_size : int
        The size of the state.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    n_copies : int, default=1
        The independent cells that run side by side, such as one for each direction of
        time. They cost little more than one.
    """

    def __init__(
        self,
        n_inputs: int,
        n_lags: int,
        hidden_size: int,
        generator: Generator,
        n_copies: int = 1,
    ) -> None:
        super().__init__()

        def make_weights(n_rows: int, n_columns: int) -> nn.Parameter:
            return init_uniform(
                (n_copies, n_rows, n_columns), hidden_size**-0.5, generator
            )

        # The three blocks of columns are the reset gate, update gate and candidate.
        self.input_weight = make_weights(n_inputs, 3 * hidden_size)
        self.input_bias = make_weights(1, 3 * hidden_size)
        self.state_weight = make_weights(hidden_size, 3 * hidden_size)
        self.decay_weight = make_weights(n_lags, hidden_size)
        self.decay_bias = make_weights(1, hidden_size)

    def forward(self, x: Tensor, lags: Tensor) -> Tensor:
        """Run the cells over whole sequences, from a state of zeros.

        Parameters
        ----------
        x : Tensor of shape (n_copies, time, batch, n_inputs)
            The inputs.
        lags : Tensor of shape (n_copies, time, batch, n_lags)
            The times δ.

        Returns
        -------
        Tensor of shape (n_copies, time, batch, hidden_size)
            The state after each step.
        """
        decay_rates = _apply_affine(lags, self.decay_weight, self.decay_bias).relu()
        decays = (-decay_rates).exp()
        input_terms = _apply_affine(x, self.input_weight, self.input_bias)
        # With time first, each step reads and writes contiguous memory.
        states = _Recurrence.apply(
            input_terms.transpose(0, 1), decays.transpose(0, 1), self.state_weight
        )
        return states.transpose(0, 1)


class _Recurrence(torch.autograd.Function):
    """The loop over time, for inputs of shape (time, copies, batch, size).

    The backward pass is explicit. It computes the non-recurrent terms for all steps at
    once, which takes a fifth of autograd's operations.
    """

    @staticmethod
    def forward(
        ctx: Any, input_terms: Tensor, decays: Tensor, weight: Tensor
    ) -> Tensor:
        size = decays.shape[-1]
        # Both start as the input terms, and the loop updates them in place.
        gates, candidates = (
            part.clone(memory_format=torch.contiguous_format)
            for part in input_terms.split(2 * size, -1)
        )
        resets, updates = gates.chunk(2, -1)
        state_terms = input_terms.new_empty(input_terms.shape)
        gate_terms, candidate_terms = state_terms.split(2 * size, -1)
        states = decays.new_empty(decays.shape)
        steps = zip(
            decays,
            state_terms,
            gate_terms,
            candidate_terms,
            gates,
            resets,
            updates,
            candidates,
            states,
            strict=True,
        )
        state = torch.zeros_like(states[0])
        for (
            decay,
            state_term,
            gate_term,
            candidate_term,
            gate,
            reset,
            update,
            candidate,
            next_state,
        ) in steps:
            state = state * decay
            torch.bmm(state, weight, out=state_term)
            gate.add_(gate_term).sigmoid_()
            candidate.addcmul_(reset, candidate_term).tanh_()
            state = torch.lerp(candidate, state, update, out=next_state)
        ctx.save_for_backward(decays, weight, state_terms, gates, candidates, states)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, state_grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        decays, weight, state_terms, gates, candidates, states = ctx.saved_tensors
        resets, updates = gates.chunk(2, -1)
        previous_states = torch.cat([torch.zeros_like(states[:1]), states[:-1]])
        decayed_states = previous_states * decays
        # The derivatives of each new state by the three blocks of ``state_terms``, of
        # shape (time, copies, batch, 3, size). The loop scales them to gradients.
        slopes = state_terms.new_empty(*decays.shape[:-1], 3, decays.shape[-1])
        reset_slopes, update_slopes, candidate_slopes = slopes.unbind(-2)
        tanh_slopes = (1 - updates).mul_(1 - candidates.square())
        candidate_terms = state_terms.chunk(3, -1)[2]
        torch.mul(tanh_slopes, resets, out=candidate_slopes)
        torch.mul(candidate_slopes * candidate_terms, 1 - resets, out=reset_slopes)
        torch.mul(states - candidates, 1 - updates, out=update_slopes)

        # The gradient of each state, including the paths through later steps.
        total_grads = state_grads.clone(memory_format=torch.contiguous_format)
        decayed_grads = torch.empty_like(total_grads)
        term_grads = slopes.flatten(-2)
        transposed_weight = weight.mT.contiguous()
        steps = zip(
            total_grads,
            total_grads[..., None, :],
            slopes,
            term_grads,
            updates,
            decayed_grads,
            decays,
            strict=True,
        )
        next_grad_and_decay = None
        for (
            total_grad,
            broadcast_grad,
            slope,
            term_grad,
            update,
            decayed_grad,
            decay,
        ) in reversed(list(steps)):
            if next_grad_and_decay is not None:
                total_grad.addcmul_(*next_grad_and_decay)
            slope.mul_(broadcast_grad)
            torch.mul(total_grad, update, out=decayed_grad)
            decayed_grad.baddbmm_(term_grad, transposed_weight)
            next_grad_and_decay = (decayed_grad, decay)
        weight_grad = torch.einsum("tcbi,tcbo->cio", decayed_states, term_grads)
        # The reset gate does not apply to the candidate's input term.
        torch.mul(tanh_slopes, total_grads, out=candidate_slopes)
        return term_grads, decayed_grads.mul_(previous_states), weight_grad


def _apply_affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.baddbmm(bias, x.flatten(1, 2), weight).unflatten(1, x.shape[1:3])
