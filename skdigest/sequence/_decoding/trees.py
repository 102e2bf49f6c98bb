"""Linearised trees: "(NP" opens a phrase, ")NP" closes it, and " NN" is a word."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from skdigest.sequence._networks.embeddings import BOUNDARY_ID, FIRST_WORD_ID

# The first character of a symbol is its kind.
OPEN = "("
CLOSE = ")"
WORD = " "
ROOT_LABELS = ("ROOT", "TOP")
# Matches a tagged word, an opening bracket with its label, a closing one, or a word.
_TREE_TOKEN = re.compile(
    r"\(\s*([^\s()]+)\s+([^\s()]+)\s*\)|\(\s*([^\s()]*)|(\))|([^\s()]+)"
)
_FUNCTION_TAGS = re.compile(
    r"(?<=[A-Z])([-=](\d+|ADV|BNF|CLF|CLR|DIR|DTV|EXT|HLN|LGS|LOC|MNR|NOM|PRD|PRP|PUT"
    r"|SBJ|TMP|TPC|TTL|VOC))+$"
)
_PENN_PHRASES = re.compile(
    r"(WH)?(ADJP|ADVP|NP|PP|VP)|S|SBARQ?|SINV|SQ|CONJP|FRAG|INTJ|LST|NAC|NX|PRN|PRT|QP|RRC|UCP|X"
)


def linearize_tree(tree: Any) -> tuple[list[str], list[str]]:
    """Return the symbols and the words of a bracketed tree.

    The Penn Treebank's traces, function tags and unlabelled outer bracket are dropped.
    """
    if not (isinstance(tree, str) and tree.lstrip().startswith("(")):
        raise _make_syntax_error(tree)
    # For each open bracket: its label, and the symbols of each of its children.
    top_level: list[list[str]] = []
    stack = [("", top_level)]
    words = []
    for tag, tagged_word, label, closing, untagged_word in _TREE_TOKEN.findall(tree):
        word = tagged_word or untagged_word
        if word:
            if tag != "-NONE-":
                words.append(word)
                stack[-1][1].append([WORD + tag])
        elif not closing:
            stack.append((_strip_function_tags(label), []))
        elif len(stack) == 1:
            raise _make_syntax_error(tree)
        else:
            label, children = stack.pop()
            if label and children:
                children = [_make_phrase(label, children)]
            stack[-1][1].extend(children)
    if len(stack) > 1 or not words:
        raise _make_syntax_error(tree)
    is_one_phrase = len(top_level) == 1 and len(top_level[0]) > 1
    if is_one_phrase:
        return top_level[0], words
    return _make_phrase(ROOT_LABELS[0], top_level), words


def _make_syntax_error(tree: Any) -> ValueError:
    return ValueError(
        "A tree must be a string of balanced brackets around words, such as "
        f"'(S (NP (NN Rain)) (VP (VBZ falls)))'; got {tree!r:.60}."
    )


def _strip_function_tags(label: str) -> str:
    """Remove the function tags of a Penn Treebank label; keep any other label."""
    category = _FUNCTION_TAGS.sub("", label)
    return category if _PENN_PHRASES.fullmatch(category) else label


def _make_phrase(label: str, children: list[list[str]]) -> list[str]:
    inner_symbols = [symbol for child in children for symbol in child]
    return [OPEN + label, *inner_symbols, CLOSE + label]


def escape_brackets(word: str) -> str:
    """Replace a word's brackets as the Penn Treebank does."""
    return word.replace("(", "-LRB-").replace(")", "-RRB-")


def format_tree(symbols: list[str], words: list[str]) -> str:
    """Invert ``linearize_tree``."""
    remaining_words = iter(words)

    def format_symbol(symbol: str) -> str:
        if symbol[0] == OPEN:
            return f" {symbol}"
        if symbol[0] == CLOSE:
            return ")"
        tag = symbol[1:]
        word = next(remaining_words)
        return f" ({tag} {word})" if tag else f" {word}"

    return "".join(map(format_symbol, symbols)).lstrip()


def iterate_labeled_spans(symbols: list[str]) -> Iterator[tuple[str, int, int]]:
    """Yield the label, start and end of each phrase except the root."""
    starts = []
    n_words = 0
    for symbol in symbols:
        if symbol[0] == WORD:
            n_words += 1
        elif symbol[0] == OPEN:
            starts.append(n_words)
        else:
            start = starts.pop()
            if symbol[1:] not in ROOT_LABELS:
                yield symbol[1:], start, n_words


def count_consecutive_opens(symbols: list[str]) -> int:
    """Return the length of the longest run of opening brackets."""
    runs = groupby(symbol[0] for symbol in symbols)
    return max(len(list(run)) for kind, run in runs if kind == OPEN)


class WellFormedTreeConstraint:
    """Allows only the symbols that can lead to one tree over ``n_words`` words."""

    def __init__(
        self, n_words: np.ndarray, symbols: list[str], max_consecutive_opens: int
    ) -> None:
        self.max_consecutive_opens = max_consecutive_opens

        # These have one entry per id; the reserved ids are of no kind.
        symbols = ["?"] * FIRST_WORD_ID + symbols
        ids = {symbol: i for i, symbol in enumerate(symbols)}
        kinds = np.array([symbol[0] for symbol in symbols])
        self.is_open = kinds == OPEN
        self.is_close = kinds == CLOSE
        self.is_word = kinds == WORD
        self.closing_ids = np.array(
            [ids.get(CLOSE + symbol[1:], BOUNDARY_ID) for symbol in symbols]
        )

        # These have one entry per hypothesis.
        self.n_words = n_words
        self.depths = np.zeros(len(n_words), int)
        self.consecutive_opens = np.zeros(len(n_words), int)
        self.pointers = np.zeros(len(n_words), int)
        # The id that closes each depth; BOUNDARY_ID closes depth 0.
        self.stack = np.full((len(n_words), 2), BOUNDARY_ID)

    def get_allowed_tokens(self) -> np.ndarray:
        has_words_left = self.pointers < self.n_words
        can_open = self.consecutive_opens < self.max_consecutive_opens
        allowed = np.outer(has_words_left & can_open, self.is_open)
        allowed |= np.outer(has_words_left & (self.depths > 0), self.is_word)
        # A phrase must not be empty, and the outermost one must span all words.
        is_non_empty = self.consecutive_opens == 0
        can_close = is_non_empty & ((self.depths > 1) | ~has_words_left)
        rows = np.arange(len(allowed))
        allowed[rows, self.stack[rows, self.depths]] = can_close
        return allowed

    def append_tokens(self, parents: np.ndarray, tokens: np.ndarray) -> None:
        open_mask = self.is_open[tokens]
        self.n_words = self.n_words[parents]
        self.stack = self.stack[parents]
        self.pointers = self.pointers[parents] + self.is_word[tokens]
        self.depths = self.depths[parents] + open_mask - self.is_close[tokens]
        self.consecutive_opens = (self.consecutive_opens[parents] + 1) * open_mask
        if self.depths.max(initial=0) == self.stack.shape[1]:
            self.stack = np.hstack([self.stack, self.stack])  # doubles the capacity
        closing_ids = self.closing_ids[tokens[open_mask]]
        self.stack[open_mask, self.depths[open_mask]] = closing_ids
