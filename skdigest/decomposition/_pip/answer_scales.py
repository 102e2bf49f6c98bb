"""Find the order of text answers, such as "Agree", from the columns that share them.

Each answer gets the score that correlates best with the answers in the other columns.
The answers form a scale if one such scoring is much better than any uncorrelated one.
"""

import re
import unicodedata
from collections import Counter, defaultdict

import numpy as np
from scipy.linalg import eigh

from skdigest._inputs import Schema
from skdigest._stats.subsampling import subsample_rows
from skdigest.decomposition._pip.ordinal_items import MAX_COLUMNS, MAX_LEVELS

MIN_ITEMS = 3
# An answer that occurs in only one column, and in fewer rows than this, is a typo.
MIN_ANSWER_COUNT = 5
# The second scoring of ordinal items is quadratic, and weaker than the first by at
# least their latent correlation. That of nominal columns is about as strong.
MAX_SECOND_CORRELATION = 0.75
# In standard errors of an eigenvalue.
MIN_Z_SCORE = 8
_SAMPLE_ROWS = 5000
# The data do not tell which end of a scale is the low one.
_LOW_ANSWER = re.compile(
    r"\b(dis|un|no\b|not\b|none|never|rare|seldom|low|poor|bad|little|less)"
)
_NON_RESPONSE = re.compile(
    r"(i )?(do ?n.?t know|can.?n?o?t (say|choose)|no (answer|opinion|response)|refused"
    r"|not applicable|does ?n.?t apply|prefer not|rather not say)"
)


def infer_answer_scales(schema: Schema, codes: np.ndarray) -> dict[int, list[str]]:
    """Return the ordered answers of each column that belongs to a scale."""
    scales: dict[int, list[str]] = {}
    sample = subsample_rows(codes, _SAMPLE_ROWS)
    for columns in _group_columns_by_answers(schema):
        if len(columns) < MIN_ITEMS:
            continue
        answers = _select_answers(schema, columns)
        if len(answers) > 2:
            indicators = [
                rank_levels(schema.categories[j] or [], answers, sample[:, j])[:, None]
                == np.arange(len(answers))
                for j in columns[:MAX_COLUMNS]
            ]
            scores = _estimate_answer_scores(np.stack(indicators, axis=1))
            answers = [] if scores is None else [answers[i] for i in np.argsort(scores)]
        if len(answers) > 1:
            scales |= dict.fromkeys(columns, _orient_scale(answers))
    return scales


def rank_levels(levels: list[str], scale: list[str], codes: np.ndarray) -> np.ndarray:
    """Map ``codes`` of ``levels`` to indices in ``scale``; NaN for any other answer."""
    rank_by_name = {_normalize_answer(answer): i for i, answer in enumerate(scale)}
    ranks = [rank_by_name.get(_normalize_answer(level), np.nan) for level in levels]
    return np.asarray(np.append(ranks, np.nan)[np.fmin(codes, len(ranks)).astype(int)])


def _normalize_answer(answer: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", answer).split()).casefold()


def _group_columns_by_answers(schema: Schema) -> list[list[int]]:
    """Group the unordered columns whose answers are mostly those of a larger one."""
    answer_sets = {
        j: {
            name
            for name in map(_normalize_answer, levels)
            if not _NON_RESPONSE.match(name)
        }
        for j, levels in enumerate(schema.categories)
        if levels and "ordered" not in schema.formats[j]
    }
    groups: list[tuple[set[str], list[int]]] = []
    for j in sorted(answer_sets, key=lambda j: -len(answer_sets[j])):
        names = answer_sets[j]
        if not 2 <= len(names) <= MAX_LEVELS:
            continue
        for group_names, columns in groups:
            if 3 * len(names & group_names) > 2 * len(names):
                group_names |= names
                columns.append(j)
                break
        else:
            groups.append((names, [j]))
    return [columns for _, columns in groups]


def _select_answers(schema: Schema, columns: list[int]) -> list[str]:
    """Return each answer's most frequent spelling, without typos and non-responses."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    columns_by_name = defaultdict(set)
    for j in columns:
        counts = np.asarray(schema.category_counts[j])
        for level, count in zip(schema.categories[j] or [], counts, strict=True):
            name = _normalize_answer(level)
            spellings[name][level] += count
            columns_by_name[name].add(j)
    return [
        spellings[name].most_common(1)[0][0]
        for name in sorted(spellings)
        if not _NON_RESPONSE.match(name)
        and (
            len(columns_by_name[name]) > 1
            or spellings[name].total() >= MIN_ANSWER_COUNT
        )
    ]


def _estimate_answer_scores(indicators: np.ndarray) -> np.ndarray | None:
    """Score the answers of shape (n_rows, n_items, n_answers); None if unordered."""
    n_rows, n_items, n_answers = indicators.shape
    is_answered = indicators.any(axis=2, keepdims=True)
    counts = indicators.sum(axis=0)
    frequencies = counts / is_answered.sum(axis=0).clip(1)
    centered = (indicators - frequencies * is_answered).reshape(n_rows, -1)
    gram = (centered.T @ centered).reshape(n_items, n_answers, n_items, n_answers)
    diagonal = (np.arange(n_items), slice(None)) * 2
    within_items = gram[diagonal].sum(axis=0)
    gram[diagonal] = 0
    # Dividing by the roots of the counts whitens the other items' indicators.
    whitened = gram / np.sqrt(counts.clip(1))
    between_items = np.einsum("iajb,icjb->ac", whitened, whitened)
    # A constant score has no variance, so the ridge gives it the eigenvalue 0.
    ridge = 1e-6 * np.eye(n_answers)
    eigenvalues, scorings = eigh(between_items, within_items + ridge)

    # An eigenvalue is a sum of squared correlations, to which each adds 1 / n_rows.
    n_contrasts = np.count_nonzero(counts) - n_items
    noise = n_contrasts * (1 - 1 / n_items) / n_rows
    standard_error = 2 * noise / np.sqrt(n_contrasts * n_items)
    second, first = eigenvalues[-2:] - noise
    if (
        first < MIN_Z_SCORE * standard_error
        or second > first * MAX_SECOND_CORRELATION**2
    ):
        return None
    return np.asarray(scorings[:, -1])


def _orient_scale(answers: list[str]) -> list[str]:
    """Start at the end with negative English words, or else with the lesser string."""
    names = list(map(_normalize_answer, answers))
    is_low = np.array([bool(_LOW_ANSWER.search(name)) for name in names])
    low_position = is_low @ (np.arange(len(answers)) - (len(answers) - 1) / 2)
    is_reversed = low_position > 0 if low_position else names[-1] < names[0]
    return answers[::-1] if is_reversed else answers
