"""The network of deep knowledge tracing (Piech et al., 2015)."""

import torch
from torch import Generator, Tensor, nn

from skdigest.nn import Dropout, RecurrentEncoder
from skdigest.nn.layers import init_uniform
from skdigest.nn.sequences import gather_steps
from skdigest.sequence._batching import PaddedSequences
from skdigest.sequence._networks.embeddings import TokenEmbedding


class TracerNetwork(nn.Module):
    """Encodes a student's answers, and gives the logit of a correct one in any skill.

    Embeddings and readout weights are sums of a shared and a skill-specific term. The
    shared terms are stored as those of skill 0, which stands for any unseen skill. An
    answer has the id ``2 * skill + outcome``.
    """

    def __init__(
        self, n_skills: int, hidden_size: int, dropout: float, generator: Generator
    ) -> None:
        super().__init__()
        self.answers = TokenEmbedding(
            2 * n_skills, hidden_size, dropout / 2, generator, word_dropout=False
        )
        self.encoder = RecurrentEncoder(hidden_size, hidden_size, generator)
        self.dropout = Dropout(dropout, generator)
        # Column 0 is the bias.
        self.readout = init_uniform((n_skills, hidden_size + 1), 0, generator)

    def forward(self, pair: tuple[PaddedSequences, PaddedSequences]) -> Tensor:
        """Return the logits for an ``AnswerLog``'s histories and questions."""
        history, questions = pair
        skills = questions.values[..., 0]
        n_earlier = questions.values[..., 1]
        states = self.dropout(gather_steps(self.compute_states(history), n_earlier))
        skill_weights = nn.functional.embedding(skills, self.readout)
        weights = skill_weights * (skills > 0)[..., None] + self.readout[0]
        return (states * weights[..., 1:]).sum(dim=2) + weights[..., 0]

    def compute_states(self, history: PaddedSequences) -> Tensor:
        """Return the initial state and that after each answer: (batch, 1 + time, _)."""
        skills, outcomes = history.values.unbind(dim=2)
        vectors = self.answers(torch.stack([outcomes, 2 * skills + outcomes], dim=2))
        return nn.functional.pad(self.encoder(vectors, history.lengths), (0, 0, 1, 0))

    def compute_expected_gains(self, history: Tensor) -> Tensor:
        """Return the expected change of mean mastery from one answer in each skill.

        ``history`` has the (skill, outcome) of one student's answers, shape (n, 2).
        """
        n_skills = len(self.readout) - 1
        candidate_ids = torch.arange(2, 2 * n_skills + 2, device=history.device)
        outcomes = torch.cat([history[:, 1], candidate_ids % 2])
        ids = torch.cat([2 * history[:, 0] + history[:, 1], candidate_ids])
        vectors = self.answers(torch.stack([outcomes, ids], dim=1)[None])[0]
        past, candidates = vectors.split([len(history), len(candidate_ids)])

        lstm = self.encoder.onward[0]
        state = past.new_zeros(2, 1, 1, self.encoder.size)  # hidden and cell state
        if len(past):
            _, final_state = lstm(past[None])
            state = torch.stack(final_state)
        initial_states = tuple(state.expand(-1, -1, len(candidates), -1).contiguous())
        next_states, _ = lstm(candidates[:, None], initial_states)

        next_means = self.compute_mastery(next_states[:, 0]).mean(dim=1)
        mastery = self.compute_mastery(state[0, 0, 0])
        expected_means = torch.lerp(next_means[::2], next_means[1::2], mastery)
        return expected_means - mastery.mean()

    def compute_mastery(self, states: Tensor) -> Tensor:
        """Return the probability of a correct answer in each skill of training."""
        weights = self.readout[1:] + self.readout[0]
        return (states @ weights[:, 1:].T + weights[:, 0]).sigmoid()
