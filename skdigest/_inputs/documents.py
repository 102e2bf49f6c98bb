"""Tokenise documents in any script."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import cache
from itertools import count
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from skdigest._inputs.containers import is_keyed
from skdigest._inputs.numerals import parse_unitless_number
from skdigest._inputs.ragged import Ragged
from skdigest._inputs.values import is_missing_marker, is_missing_value

SOFT_HYPHEN = "\u00ad"
# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words.
_UNSPACED = (
    "\u0e01-\u0e30\u0e32\u0e33\u0e40-\u0e46\u0e81-\u0eb0\u0eb2\u0eb3\u0ec0-\u0ec6"
    "\u1000-\u102a\u1780-\u17b3\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf"
    "\u4e00-\u9fff\U00020000-\U000323af"
)
# A flag, or pictographs that are joined into one, each with its skin tone.
_PICTOGRAPH = (
    "[\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]"
    "[\U0001f3fb-\U0001f3ff]?"
)
_EMOJI = f"[\U0001f1e6-\U0001f1ff]{{2}}|{_PICTOGRAPH}(?:\u200d{_PICTOGRAPH})*"

_UNSPACED_PATTERN = re.compile(f"[{_UNSPACED}]")
# In a text column, a contraction such as "don't" is one word.
_ASCII_TEXT_PATTERN = re.compile(r"\w+(?:'\w+)*", re.ASCII)


def normalize_text(text: str, lowercase: bool = True) -> str:
    """Return text in one Unicode form, and without soft hyphens."""
    text = unicodedata.normalize("NFKC", text.replace(SOFT_HYPHEN, ""))
    return text.lower() if lowercase else text


def split_text(text: str) -> list[str]:
    """Return the words of a normalised cell; each unspaced character is one word."""
    text = text.replace("\u2019", "'")
    if text.isascii():
        return _ASCII_TEXT_PATTERN.findall(text)
    words = []
    for chunk in text.split():
        if chunk.isascii():
            words += _ASCII_TEXT_PATTERN.findall(chunk)
        else:
            words += _compile_text_pattern().findall(chunk.replace("\ufe0f", ""))
    return words


def estimate_word_count(text: str) -> float:
    """Return the number of words; two characters are one in a script without spaces."""
    return max(len(text.split()), len(_UNSPACED_PATTERN.findall(text)) / 2)


def is_mostly_unspaced(text: str) -> bool:
    """Return whether a text is mainly in a script without spaces between words."""
    return 2 * len(_UNSPACED_PATTERN.findall(text)) > len(text)


def count_words(corpus: Ragged, n_words: int) -> sparse.csr_array:
    """Return how often each document has each word; the id -1 is not counted."""
    in_vocabulary = corpus.filter_values(corpus.values >= 0)
    index = sparse.get_index_dtype(maxval=len(in_vocabulary.values))
    ones = np.ones(len(in_vocabulary.values), np.int64)
    entries = ones, in_vocabulary.values, in_vocabulary.starts.astype(index)
    matrix = sparse.csr_array(entries, shape=(len(corpus), n_words))
    matrix.sum_duplicates()
    return matrix


def set_document_tags(tags: Tags) -> Tags:
    """Declare that X holds documents, and is no table."""
    tags.input_tags.string = True
    tags.input_tags.two_d_array = False
    return tags


def is_text(X: Any) -> bool:
    """Return whether X holds documents and not a table; an iterator is not read."""
    if isinstance(X, str | Iterator):
        return True
    shape = getattr(X, "shape", None)
    if sparse.issparse(X) or is_keyed(X) or not isinstance(X, Iterable):
        return False
    if shape is not None and shape[1:] not in ((), (1,)):
        return False
    for document in _iter_documents(X):
        if isinstance(document, str):
            return True
        cells = list(document) if isinstance(document, Iterable) else [document]
        cells = [cell for cell in cells if not is_missing_value(cell)]
        if not cells:
            continue
        if not all(isinstance(cell, str) for cell in cells):
            return False
        has_words = any(
            parse_unitless_number(cell) is None and not is_missing_marker(cell)
            for cell in cells
        )
        return has_words or _is_ragged(X)
    return False


def _is_ragged(X: Any) -> bool:
    return len({len(row) for row in _iter_documents(X) if isinstance(row, Sized)}) > 1


def tokenize_documents(
    X: Any, lowercase: bool, tokenizer: Callable[[str], Iterable[str]] | None
) -> tuple[list[str], Ragged]:
    """Return the distinct words, and each document as indices into them."""
    # Each distinct chunk is normalised and split once, however often it occurs.
    chunks, chunked_documents, is_tokenized = _split_into_chunks(X, tokenizer)
    word_ids: dict[str, int] = defaultdict(count().__next__)
    chunk_word_ids: list[int] = []
    chunk_starts = [0]
    for chunk in chunks:
        text = normalize_text(chunk, lowercase)
        words = [text] if is_tokenized else _split_words(text)
        chunk_word_ids += map(word_ids.__getitem__, words)
        chunk_starts.append(len(chunk_word_ids))

    # Selecting rows of a CSR matrix concatenates the words of the selected chunks.
    data = np.ones(len(chunk_word_ids), bool)
    words_by_chunk = sparse.csr_array(
        (data, np.array(chunk_word_ids, np.int32), np.array(chunk_starts, np.int32)),
        shape=(len(chunks), len(word_ids)),
    )
    concatenated = words_by_chunk[chunked_documents.values]
    starts = concatenated.indptr[chunked_documents.starts].astype(np.int64)
    return list(word_ids), Ragged(concatenated.indices, starts)


def _split_into_chunks(
    X: Any, tokenizer: Callable[[str], Iterable[str]] | None
) -> tuple[list[str], Ragged, bool]:
    """Return distinct chunks, the documents as their indices, and if chunks are words.

    A chunk is the text between spaces, or a word from a list or from ``tokenizer``.
    """
    chunk_ids: dict[str, int] = defaultdict(count().__next__)
    ids: list[int] = []
    starts = [0]
    tokenized_flags = set()
    for document in _iter_documents(X):
        if isinstance(document, str):
            chunks = document.split() if tokenizer is None else tokenizer(document)
            tokenized_flags.add(tokenizer is not None)
        elif isinstance(document, list | tuple | np.ndarray):
            chunks = document
            tokenized_flags.add(True)
        elif is_missing_value(document):
            chunks = ()
        else:
            raise _make_type_error(document)
        ids += map(chunk_ids.__getitem__, chunks)
        starts.append(len(ids))
    if len(starts) == 1:
        raise ValueError(
            "X is empty: it has no documents, or is an exhausted iterator."
        )
    if len(tokenized_flags) > 1:
        raise ValueError("X mixes strings with lists of words. Use one or the other.")
    for chunk in chunk_ids:
        if not isinstance(chunk, str):
            raise _make_type_error(chunk)
    documents = Ragged(np.array(ids, np.int32), np.array(starts))
    return list(chunk_ids), documents, True in tokenized_flags


def _iter_documents(X: Any) -> Iterable[Any]:
    if isinstance(X, str | bytes) or not isinstance(X, Iterable):
        raise ValueError(
            f"X must be an iterable of documents, not one {type(X).__name__}. Put a "
            "single document in a list."
        )
    shape = getattr(X, "shape", ())
    if len(shape) < 2:
        return X.to_list() if hasattr(X, "to_list") else X
    if shape[1:] != (1,):
        raise ValueError(
            f"X has shape {shape}, but documents are one column of text. Select it."
        )
    return np.asarray(X, object)[:, 0]


def _make_type_error(value: Any) -> ValueError:
    return ValueError(
        f"A document must be a string or a list of strings; got {value!r:.40}. "
        "Decode bytes, and convert numbers with str."
    )


def split_words_and_punctuation(chunk: str) -> list[str]:
    """Split text without spaces into its words and each other character."""
    pattern = _compile_word_pattern(chunk.isascii()).pattern
    return (
        [chunk]
        if chunk.isascii() and chunk.isalnum()
        else re.findall(f"{pattern}|.", chunk)
    )


def _split_words(chunk: str) -> list[str]:
    if chunk.isascii():
        return (
            [chunk] if chunk.isalnum() else _compile_word_pattern(True).findall(chunk)
        )
    # A variation selector only affects the rendering.
    return _compile_word_and_emoji_pattern().findall(chunk.replace("\ufe0f", ""))


@cache
def _compile_text_pattern() -> re.Pattern[str]:
    word = f"(?:{_compile_word_pattern(False).pattern})"
    return re.compile(f"{word}(?:'{word})*|{_EMOJI}")


@cache
def _compile_word_and_emoji_pattern() -> re.Pattern[str]:
    return re.compile(f"{_compile_word_pattern(False).pattern}|{_EMOJI}")


@cache
def _compile_word_pattern(only_ascii: bool) -> re.Pattern[str]:
    if only_ascii:
        return re.compile(r"\w+")
    # \w leaves out the vowel signs of Indic scripts, and other combining marks.
    marks = "".join(
        c for c in map(chr, range(0x20000)) if unicodedata.category(c)[0] == "M"
    )
    letter = rf"[^\W{_UNSPACED}]"
    return re.compile(
        rf"[{_UNSPACED}][{marks}]*|{letter}(?:{letter}|[{marks}\u200c\u200d])*"
    )
