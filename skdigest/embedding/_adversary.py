"""FRAGE's adversaries, which classify a word as rare or frequent by its direction."""

import numpy as np
from scipy.linalg.blas import sger
from scipy.special import expit
from sklearn.neural_network import MLPClassifier

from skdigest._base.arrays import normalize_rows

# Weight decay stops the adversary and the embedding from oscillating. Selected on the
# "Word vectors" benchmark.
WEIGHT_RETENTION = 0.9
# A network would memorise fewer rare words.
MIN_RARE_WORDS = 2000
BATCH_SIZE = 256
N_EPOCHS = 10


class FrequencyAdversary:
    """A logistic discriminator on an embedding, sorted by decreasing frequency."""

    def __init__(self, embedding: np.ndarray, frequent_fraction: float) -> None:
        self.embedding = embedding
        n_words, n_components = embedding.shape
        n_frequent = int(np.clip(frequent_fraction * n_words, 1, n_words - 1))
        self.is_rare = np.arange(n_words) >= n_frequent
        class_sizes = np.where(self.is_rare, n_words - n_frequent, n_frequent)
        self.sample_weights = (0.5 / class_sizes).astype(np.float32)
        self.weights = np.zeros(n_components, np.float32)
        self.bias = np.float32(0)

    def step(self, rate: float) -> None:
        """Update the discriminator, then shrink every word's logit by ``rate``."""
        embedding = self.embedding
        norms = np.sqrt(np.einsum("ij,ij->i", embedding, embedding)) + 1e-12
        logits = embedding @ self.weights / norms + self.bias
        residuals = (self.is_rare - expit(logits)) * self.sample_weights
        self.weights = WEIGHT_RETENTION * self.weights + residuals / norms @ embedding
        self.bias = WEIGHT_RETENTION * self.bias + residuals.sum()
        axis = self.weights / (np.linalg.norm(self.weights) + 1e-12)
        # In place: embedding -= rate * outer(embedding @ axis, axis).
        sger(-rate, axis, embedding @ axis, a=embedding.T, overwrite_a=True)


def debias_rare_words(
    vectors: np.ndarray, frequent_fraction: float, rate: float, rng: np.random.Generator
) -> None:
    """Train the rare words' unit ``vectors``, in place, against an MLP discriminator.

    This removes clusters of rare words that the linear adversary cannot detect. The
    frequent words' vectors have lower variance, and stay fixed.
    """
    n_frequent = max(int(frequent_fraction * len(vectors)), 1)
    n_rare = len(vectors) - n_frequent
    if n_rare < MIN_RARE_WORDS:
        return
    discriminator = MLPClassifier(
        256,
        batch_size=2 * BATCH_SIZE,
        learning_rate_init=3e-3,
        beta_1=0.5,
        random_state=0,
    )
    input_scale = vectors.shape[1] ** 0.5
    labels = np.repeat([1, 0], BATCH_SIZE)
    n_steps = N_EPOCHS * n_rare // BATCH_SIZE
    for step in range(n_steps):
        rare = n_frequent + rng.choice(n_rare, BATCH_SIZE, replace=False)
        frequent = rng.integers(n_frequent, size=BATCH_SIZE)
        inputs = input_scale * vectors[np.append(rare, frequent)]
        discriminator.partial_fit(inputs, labels, classes=[0, 1])

        # Move each rare word against the gradient of its logit.
        hidden_weights, output_weights = discriminator.coefs_
        hidden_bias, output_bias = discriminator.intercepts_
        hidden = (input_scale * vectors[rare] @ hidden_weights + hidden_bias).clip(0)
        directions = normalize_rows((hidden > 0) * output_weights.T @ hidden_weights.T)
        probabilities = expit(hidden @ output_weights + output_bias)
        # The step size decays, or the vectors and the discriminator would oscillate.
        step_sizes = 2 * rate * (1 - step / n_steps) * probabilities
        vectors[rare] = normalize_rows(vectors[rare] - step_sizes * directions)
