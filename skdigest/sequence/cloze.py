"""Turn texts and their summaries into questions for a reader."""

import re
from collections import Counter, defaultdict
from itertools import combinations, groupby, takewhile
from typing import Any

import numpy as np

from skdigest._base.parameters import check_parameters, make_rng
from skdigest._inputs import check_length
from skdigest.sequence._input.rows import list_sequences

PLACEHOLDER = "placeholder"
# A longer run of capitalised words is a heading, and is split into several names.
MAX_NAME_WORDS = 8
_TOKEN = re.compile(r"\w+|[^\w\s]")

# The words of a name, in lower case.
Name = tuple[str, ...]


def make_cloze(
    texts: Any, summaries: Any, *, random_state: Any = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Blank each name in a summary that its text has too (Hermann et al., 2015).

    A name is a run of capitalised words that the texts mostly capitalise. Each becomes
    a marker such as "entity3", numbered at random for each text, so that a reader
    cannot memorise the answers.

    Parameters
    ----------
    texts, summaries : lists of str of one length
        The articles, and the title or abstract of each.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.

    Returns
    -------
    X : ndarray of shape (n_questions, 2)
        Each document and its question, for ``AttentiveReader``. A text with fewer than
        two names gives none.
    y : ndarray of shape (n_questions,)
        The marker that "placeholder" stands for.
    groups : ndarray of shape (n_questions,)
        The position of each question's text, to keep a text on one side of a split.

    Examples
    --------
    >>> from skdigest.sequence import make_cloze
    >>> text, title = "Ada Byron met Charles.", "Byron visits"
    >>> X, y, _ = make_cloze([text], [title], random_state=0)
    >>> X.tolist(), y.tolist()
    ([['entity0 met entity1 .', 'placeholder visits']], ['entity0'])
    """
    check_parameters("make_cloze", {"random_state": random_state}, {})
    documents = _tokenize_texts(texts, "texts")
    summary_tokens = _tokenize_texts(summaries, "summaries")
    check_length(summary_tokens, len(documents), "summaries")
    token_counts = Counter(token for document in documents for token in document)
    rng = make_rng(random_state)
    rows = []
    for index, document in enumerate(documents):
        markers = _assign_markers(_find_names(document, token_counts), rng)
        entities = set(markers.values())
        if len(entities) < 2:
            continue
        text = " ".join(_replace_names(document, markers))
        summary = _replace_names(summary_tokens[index], markers)
        for answer in sorted(entities.intersection(summary)):
            question = [PLACEHOLDER if word == answer else word for word in summary]
            rows.append((text, " ".join(question), answer, index))
    if not rows:
        raise ValueError(
            "No summary has a name in common with a text of two or more names. Names "
            "are detected by capitalisation, so texts must not be in lower case."
        )
    table = np.array(rows, object)
    return table[:, :2], table[:, 2], table[:, 3].astype(int)


def _tokenize_texts(texts: Any, name: str) -> list[list[str]]:
    rows = [row or "" for row in list_sequences(texts, name)]
    if not all(isinstance(row, str) for row in rows):
        raise ValueError(f"{name} must contain only strings.")
    return [_TOKEN.findall(row) for row in rows]


def _find_names(document: list[str], token_counts: Counter[str]) -> list[Name]:
    """Return the distinct runs of words that the corpus mostly capitalises."""

    def is_proper_noun(word: str) -> bool:
        return word[0].isupper() and token_counts[word] > token_counts[word.lower()]

    names = []
    for is_name, run in groupby(document, is_proper_noun):
        if is_name:
            words = tuple(map(str.lower, run))
            for start in range(0, len(words), MAX_NAME_WORDS):
                names.append(words[start : start + MAX_NAME_WORDS])
    return list(dict.fromkeys(names))


def _assign_markers(names: list[Name], rng: np.random.Generator) -> dict[Name, str]:
    """Map each name, and each span that occurs in only one name, to a marker."""
    inner_spans = {span for name in names for span in _get_spans(name) - {name}}
    full_names = [name for name in names if name not in inner_spans]
    numbers = rng.permutation(len(full_names))
    candidates: dict[Name, list[str]] = defaultdict(list)
    for name, number in zip(full_names, numbers, strict=True):
        for span in _get_spans(name):
            candidates[span].append(f"entity{number}")
    name_set = set(names)
    # An ambiguous span that is itself a name must still be replaced.
    return {
        span: markers[0]
        for span, markers in candidates.items()
        if len(markers) == 1 or span in name_set
    }


def _get_spans(name: Name) -> set[Name]:
    """Return all non-empty contiguous subsequences of ``name``."""
    return {name[start:end] for start, end in combinations(range(len(name) + 1), 2)}


def _replace_names(tokens: list[str], markers: dict[Name, str]) -> list[str]:
    """Replace capitalised words by markers, taking the longest match first."""
    words = []
    start = 0
    while start < len(tokens):
        window = tokens[start : start + MAX_NAME_WORDS]
        capitalized = takewhile(lambda token: token[0].isupper(), window)
        name = tuple(map(str.lower, capitalized))
        while name and name not in markers:
            name = name[:-1]
        words.append(markers[name] if name else tokens[start])
        start += max(len(name), 1)
    return words
