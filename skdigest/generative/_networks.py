"""The generator, and a discriminator with an auxiliary classifier for the tags."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    softplus,
)

from skdigest.generative._convolutions import (
    ACTIVATION,
    DownsamplingNetwork,
    UpsamplingNetwork,
)
from skdigest.nn import dense_stack, dragan_penalty

# Jin et al. (2017) use 128, for larger images.
NOISE_SIZE = 64
# A lower temperature gives less biased but noisier gradients.
GUMBEL_TEMPERATURE = 0.5


class RowGenerator(nn.Module):
    """Maps tags and noise to numbers, followed by one-hot blocks of the given sizes.

    With an ``image_shape``, the numbers are pixels, and come from convolutions.
    """

    padded_indices: Tensor
    padding_mask: Tensor

    def __init__(
        self,
        n_tags: int,
        n_numbers: int,
        sizes: Sequence[int],
        hidden_size: int,
        bounded: bool,
        image_shape: Sequence[int] | None,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.n_tags = n_tags
        self.n_numbers = n_numbers
        self.n_indicators = sum(sizes)
        self.bounded = bounded
        self.image_shape = image_shape
        n_inputs = n_tags + NOISE_SIZE
        self.body: nn.Module
        if image_shape is None:
            widths = (n_inputs, hidden_size, hidden_size, n_numbers + self.n_indicators)
            self.body = dense_stack(widths, ACTIVATION, generator)
        else:
            self.body = UpsamplingNetwork(n_inputs, hidden_size, image_shape, generator)

        # Pad the blocks to shape (n_blocks, max_size), for a single softmax.
        block_sizes = torch.tensor(sizes, dtype=torch.long, device=generator.device)
        levels = torch.arange(max(sizes, default=1), device=generator.device)
        is_level = levels < block_sizes[:, None]
        padded_indices = is_level.flatten().nonzero()[:, 0]
        self.register_buffer("padded_indices", padded_indices, persistent=False)
        self.register_buffer("padding_mask", is_level.float().log(), persistent=False)

    def append_noise(self, tags: Tensor, generator: Generator) -> Tensor:
        """Return the input: tags, normal noise, and a uniform draw per indicator."""
        noise = tags.new_empty(len(tags), NOISE_SIZE).normal_(generator=generator)
        uniforms = tags.new_empty(len(tags), self.n_indicators)
        uniforms.uniform_(generator=generator)
        return torch.cat([tags, noise, uniforms], dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return generated rows for the result of ``append_noise``."""
        latent, uniforms = inputs.tensor_split([self.n_tags + NOISE_SIZE], dim=1)
        numbers, logits = self.body(latent).tensor_split([self.n_numbers], dim=1)
        if not self.n_indicators:
            return numbers.tanh() if self.bounded else numbers
        exponentials = -uniforms.clamp(1e-9, 1 - 1e-7).log()
        logits = (logits - exponentials.log()) / GUMBEL_TEMPERATURE
        padding = self.padding_mask.flatten().expand(len(logits), -1)
        padded_logits = padding.index_copy(1, self.padded_indices, logits)
        soft = padded_logits.unflatten(1, self.padding_mask.shape).softmax(dim=2)
        # Straight-through Gumbel-softmax: one-hot values, with the softmax's gradient.
        hard = (soft == soft.amax(dim=2, keepdim=True)) + (soft - soft.detach())
        indicators = hard.flatten(1).index_select(1, self.padded_indices)
        return torch.cat([numbers, indicators], dim=1)


class ProjectionDiscriminator(nn.Module):
    """Returns the logit that a row with given tags is real, and a logit per tag."""

    def __init__(
        self, row_generator: RowGenerator, hidden_size: int, generator: Generator
    ) -> None:
        super().__init__()
        n_inputs = row_generator.n_numbers + row_generator.n_indicators
        n_outputs = 1 + 2 * row_generator.n_tags
        self.body: nn.Module
        if row_generator.image_shape is None:
            widths = (n_inputs, hidden_size, hidden_size, n_outputs)
            self.body = dense_stack(widths, ACTIVATION, generator)
        else:
            self.body = DownsamplingNetwork(
                row_generator.image_shape, hidden_size, n_outputs, generator
            )

    def forward(self, rows: Tensor, tags: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.body(rows)
        projections, tag_logits = outputs[:, 1:].chunk(2, dim=1)
        return outputs[:, 0] + (projections * tags).sum(dim=1), tag_logits


class ConditionalGAN(nn.Module):
    """Returns one loss, whose gradient for each network is that of its own loss."""

    def __init__(
        self,
        row_generator: RowGenerator,
        hidden_size: int,
        has_exclusive_tags: bool,
        penalty_weight: float,
        tag_weight: float,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.row_generator = row_generator
        self.discriminator = ProjectionDiscriminator(
            row_generator, hidden_size, generator
        )
        self.tag_loss = (
            cross_entropy if has_exclusive_tags else binary_cross_entropy_with_logits
        )
        self.penalty_weight = penalty_weight
        self.tag_weight = tag_weight
        self.generator = generator

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        real, tags = batch
        fake = self.row_generator(self.row_generator.append_noise(tags, self.generator))
        detached_fake = fake.detach().requires_grad_()
        real_logits, real_tag_logits = self.discriminator(real, tags)
        fake_logits, fake_tag_logits = self.discriminator(detached_fake, tags)
        discriminator_loss = (
            softplus(-real_logits).mean()
            + softplus(fake_logits).mean()
            + self.tag_loss(real_tag_logits, tags)
        )
        # The penalty costs three passes, so it uses half of the batch.
        n_penalized = len(real) // 2 + 1
        penalty = dragan_penalty(
            lambda rows: self.discriminator(rows, tags[:n_penalized])[0],
            real[:n_penalized],
            self.generator,
        )
        adversarial_loss = softplus(-fake_logits).mean()
        fake_tag_loss = self.tag_loss(fake_tag_logits, tags)
        generator_loss = adversarial_loss + self.tag_weight * fake_tag_loss
        (gradients,) = torch.autograd.grad(
            generator_loss, detached_fake, retain_graph=True
        )
        return (
            discriminator_loss
            + self.penalty_weight * penalty
            # A term of value 0 that passes ``gradients`` to the generator only.
            + (gradients * (fake - detached_fake.detach())).sum()
            + self._compute_moment_loss(real, fake, tags)
        )

    def _compute_moment_loss(self, real: Tensor, fake: Tensor, tags: Tensor) -> Tensor:
        """Match the category frequencies, and the mean numbers of each tag.

        The adversarial loss alone can drop a category, and oscillates around the means.
        """
        n_numbers = self.row_generator.n_numbers
        real_frequencies = real[:, n_numbers:].mean(dim=0) + 0.02
        fake_frequencies = fake[:, n_numbers:].mean(dim=0) + 0.02
        # Shape (n_tags, n_numbers).
        summed_errors = tags.T @ (fake - real)[:, :n_numbers]
        all_products = summed_errors.square().sum(dim=1)
        # Only products of different rows count, or the variance would be penalised too.
        diagonal = tags.T @ (fake - real)[:, :n_numbers].square().sum(dim=1)
        tag_losses = (all_products - diagonal) / (tags.sum(dim=0) + 1)
        return tag_losses.sum() / len(real) - real_frequencies @ fake_frequencies.log()
