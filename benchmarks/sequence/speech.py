"""Vectors of spoken digits, rotated onto the word vectors of their names."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy.signal import spectrogram

from benchmarks.data.files import get_data_path
from benchmarks.data.texts import load_wikipedia
from benchmarks.harness import Metrics, Suite, format_mean_and_std, measure_cpu_time
from skdigest import EmbeddingAligner, FrageEmbedding, SequenceEncoder

DIGITS = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
]
ENCODERS = {
    "Rebuilds itself": {},
    "Predicts neighbours": {"window": 1},
    "Random encoder": {"max_iter": 0},
}
N_BANDS = 24
N_WORDS = 3000


def compute_log_mel_bands(audio: np.ndarray) -> np.ndarray:
    """Return the log energy in bands of the mel scale, every 20 ms."""
    frequencies, _, power = spectrogram(audio / audio.std(), 8000, "hann", 256, 96)
    mels = np.log1p(frequencies / 700) / np.log1p(4000 / 700) * (N_BANDS + 1)
    triangles = (1 - np.abs(mels[:, None] - np.arange(1, N_BANDS + 1))).clip(0)
    return np.log(power.T @ triangles + 1e-8)


@cache
def load_text_data() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the digits' word vectors, and a sample of numbers as digits and ids."""
    lines = load_wikipedia()[:300]
    model = FrageEmbedding(32, random_state=0).fit(lines)
    digits = pd.Index(DIGITS).get_indexer(" ".join(lines).split())
    numbers = np.cumsum(digits < 0)
    subsample_mask = numbers % (np.count_nonzero(digits >= 0) // N_WORDS) == 0
    selected_mask = (digits >= 0) & subsample_mask
    return (
        model.embedding_[[model.vocabulary_[name] for name in DIGITS]],
        digits[selected_mask],
        numbers[selected_mask],
    )


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Encode without labels, align on some pairs, and match the test recordings."""
    data = np.load(get_data_path(f"other/{dataset}.npz"))
    rng = np.random.default_rng(seed)
    frames = [
        compute_log_mel_bands(recording.astype(float))
        for recording in np.split(data["audio"], data["offsets"][1:-1])
    ]
    y = data["y"]
    train = np.flatnonzero(data["take"] >= 5)
    test = data["take"] < 5
    words, digits, numbers = load_text_data()
    metrics = {}
    by_digit = np.array(
        [rng.permutation(train[y[train] == digit]) for digit in range(10)]
    )
    with measure_cpu_time(metrics, "Fit, CPU s"):
        if method in ENCODERS:
            model = SequenceEncoder(device="cpu", random_state=seed, **ENCODERS[method])
            spoken_rows = by_digit[
                digits, rng.integers(by_digit.shape[1], size=len(digits))
            ]
            rows, utterances = (spoken_rows, numbers) if model.window else (train, None)
            vectors = model.fit(
                [frames[i] for i in rows], utterances=utterances
            ).transform(frames)
        else:
            vectors = np.array([recording.mean(axis=0) for recording in frames])
    warnings.simplefilter("ignore")  # the controls may fail to align
    for n_pairs in (3, 60):
        rows = by_digit[:, :n_pairs].ravel()
        aligner = EmbeddingAligner(random_state=seed).fit(
            vectors, words, np.column_stack([rows, y[rows]])
        )
        metrics[f"{n_pairs} pairs a digit, %"] = 100 * np.mean(
            aligner.match(vectors[test], words) == y[test]
        )
    return metrics


def format_report(results: pd.DataFrame) -> str:
    """Tabulate how often a recording is matched to the correct word."""
    return format_mean_and_std(
        results, ["3 pairs a digit, %", "60 pairs a digit, %", "Fit, CPU s"]
    )


SUITE = Suite(
    "sequence_speech",
    (*ENCODERS, "Mean frame"),
    ("spoken_digits",),
    run_trial,
    format_report,
)
