import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import layer_norm
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from skdigest.nn import Attention, RecurrentEncoder, RelationalMemory
from skdigest.nn.sequences import CELLS, POOLINGS

LENGTHS = st.lists(st.integers(0, 5), min_size=1, max_size=4)


def make_generator():
    return torch.Generator().manual_seed(0)


def draw_normal(*shape):
    return torch.randn(shape, generator=make_generator(), dtype=torch.float64)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_encoder_equals_torch_rnn_on_packed_sequences(cell):
    encoder = RecurrentEncoder(
        3, 4, make_generator(), cell=cell, bidirectional=True, n_layers=2
    ).double()
    oracle = getattr(torch.nn, cell.upper())(
        3, 4, 2, batch_first=True, bidirectional=True
    ).double()
    oracle.load_state_dict(
        {
            f"{name[:-1]}{depth}{suffix}": weight
            for suffix, layers in (("", encoder.onward), ("_reverse", encoder.backward))
            for depth, layer in enumerate(layers)
            for name, weight in layer.state_dict().items()
        }
    )
    x = draw_normal(3, 5, 3)
    lengths = torch.tensor([5, 3, 1])
    packed, last = oracle(pack_padded_sequence(x, lengths, batch_first=True))
    if cell == "lstm":
        last, _ = last  # without the cell state
    states = encoder(x, lengths)
    assert_close(states, pad_packed_sequence(packed, batch_first=True)[0])
    assert_close(
        encoder.pool(states, lengths, "last"), torch.cat([last[-2], last[-1]], 1)
    )


@pytest.mark.parametrize("cell", CELLS)
@given(LENGTHS)
def test_pooled_states_are_invariant_to_padding(cell, lengths):
    encoder = RecurrentEncoder(
        2, 4, make_generator(), cell=cell, bidirectional=True
    ).double()
    x = draw_normal(len(lengths), 6, 2)
    lengths = torch.tensor(lengths)
    states = encoder(x, lengths)
    for i, length in enumerate(lengths):
        unpadded_states = encoder(x[i : i + 1, : max(length, 1)], length[None])
        for pooling in POOLINGS:
            assert_close(
                encoder.pool(states, lengths, pooling)[i],
                encoder.pool(unpadded_states, length[None], pooling)[0],
            )


@pytest.mark.parametrize("additive", [False, True])
def test_attention_equals_reference_formula(additive):
    attention = Attention(3, 4, make_generator(), additive=additive).double()
    query = draw_normal(2, 1, 4)
    states = draw_normal(2, 5, 3)
    averages, weights = attention(query, states, torch.tensor([3, 0]))
    keys = attention.keys(states[0, :3])
    scores = (
        (keys + attention.query(query[0])).tanh() @ attention.score
        if additive
        else keys @ query[0, 0] / 2
    )
    assert_close(averages[0, 0], scores.softmax(0) @ states[0, :3])
    assert not weights[0, 0, 3:].any()
    assert not averages[1].any()


def test_relational_memory_equals_reference_equations():
    core = RelationalMemory(3, 6, make_generator(), n_slots=2, n_heads=2).double()
    x = draw_normal(1, 2, 3)
    memory = torch.eye(2, 6).double()
    for step, output in zip(x[0], core(x)[0][0], strict=True):
        row = core.input(step)
        Z = torch.vstack([memory, row])
        Q, K, V = layer_norm(core.project(Z), [18]).split(6, 1)
        heads = [
            (Q[:, h] @ K[:, h].T / 3**0.5).softmax(1) @ V[:, h] for h in np.s_[:3, 3:]
        ]
        Z = layer_norm(Z + torch.hstack(heads), [6])
        Z = layer_norm(Z + core.mlp(Z), [6])
        i, f = (core.input_gates(row) + core.memory_gates(memory.tanh())).split(6, 1)
        memory = (f + 1).sigmoid() * memory + i.sigmoid() * Z[:2].tanh()
        assert_close(output, memory.flatten())
    with pytest.raises(ValueError, match="multiple of 4"):
        RelationalMemory(3, 6, make_generator())
