"""The strings of a text column, their hashed n-grams, and the categories that they misspell."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ulmus.blocks import Array
from ulmus.blocks.hashing import hash_texts
from ulmus.blocks.jit import as_jit_input

N_KEYS = 2**21  # n-gram keys are below this
MAX_CHARACTERS = 10_000  # of a string; the rest is not read. Part of the model-file format
_MAX_SPELLING_CHARACTERS = 100  # a longer label matches only exactly


@dataclass(frozen=True, eq=False)
class TextValues:
    """Row i holds `strings[codes[i]]`."""

    codes: Array
    strings: Array  # of dtype object
    hashes: Array  # of each string, as a float64 integer

    @classmethod
    def from_strings(cls, codes: Array, strings: Array) -> TextValues:
        encoded = pa.array([text.encode(errors="replace") for text in strings], pa.large_binary())
        return cls(codes, strings, (hash_texts(encoded) >> np.uint64(11)).astype(float))

    def take_rows(self, rows: slice | Array) -> TextValues:
        """Return these `rows`, with only the strings that they hold, in order of their hashes."""
        codes = self.codes[rows]
        hashes, first, inverse = np.unique(
            self.hashes[codes], return_index=True, return_inverse=True
        )
        return TextValues(inverse, self.strings[codes[first]], hashes)

    def append_rows(self, other: TextValues) -> TextValues:
        return TextValues(
            np.append(self.codes, other.codes + len(self.strings)),
            np.append(self.strings, other.strings),
            np.append(self.hashes, other.hashes),
        )


@dataclass(frozen=True, eq=False)
class SpellingIndex:
    """Finds the category that a label misspells, by symmetric deletion.

    Two labels match if they are equal after each has lost at most one letter, which covers an
    insertion, a deletion, a substitution and a transposition. The match with the fewest deletions
    and then the lowest code wins, so erasing another category cannot change it.
    """

    keys: Array  # the sorted, distinct hashes of the categories' variants
    codes: Array  # for each key, the best category
    is_edited: Array  # for each key, whether that category lost a letter

    @classmethod
    def from_categories(cls, labels_by_code: Mapping[int, str]) -> SpellingIndex:
        labels = {code: label for code, label in labels_by_code.items() if _is_short(label)}
        keys, indices, is_edited = _hash_spellings(list(labels.values()))
        order = np.lexsort((is_edited, keys))  # stable, so the codes ascend
        order = order[np.unique(keys[order], return_index=True)[1]]
        return cls(keys[order], np.array(list(labels), int)[indices[order]], is_edited[order])

    def find_codes(self, labels: Array) -> Array:
        """Return the code of each label's category, or -1 if it has none."""
        codes = np.full(len(labels), -1)
        short = np.flatnonzero([_is_short(label) for label in labels])
        if not len(short) or not len(self.keys):
            return codes
        keys, indices, is_edited = _hash_spellings(labels[short].tolist())
        matches = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        is_found = self.keys[matches] == keys
        matches, indices = matches[is_found], indices[is_found]
        n_edits = is_edited[is_found].astype(int) + self.is_edited[matches]
        order = np.lexsort((self.codes[matches], n_edits))
        found, best = np.unique(indices[order], return_index=True)
        codes[short[found]] = self.codes[matches[order[best]]]
        return codes


def hash_ngrams(strings: Array) -> tuple[Array, Array]:
    """Return the keys of all n-grams, with repeats, and each string's offset among them.

    Case, accents, punctuation and compatibility forms such as full-width letters are ignored.
    """
    from ulmus.tabular import _text_jit

    return _text_jit.hash_ngrams(*_fold_strings(strings))


def _is_short(label: str) -> bool:
    return 0 < len(label) <= _MAX_SPELLING_CHARACTERS


def _hash_spellings(labels: Sequence[str]) -> tuple[Array, Array, Array]:
    """Return the hashes of the labels' variants, their labels' indices, and which are edited."""
    from ulmus.tabular import _text_jit

    keys, offsets = _text_jit.hash_spellings(*_fold_strings(labels))
    indices = np.repeat(np.arange(len(labels)), np.diff(offsets))
    return keys, indices, np.arange(len(keys)) > offsets[indices]


def _fold_strings(strings: Iterable[str]) -> tuple[Array, Array]:
    """Return the concatenated code points after NFKD and case folding, and each string's offset."""
    folded = [unicodedata.normalize("NFKD", text[:MAX_CHARACTERS]).casefold() for text in strings]
    code_points = np.frombuffer("".join(folded).encode("utf-32-le", "replace"), "<u4")
    offsets = np.cumsum([0, *map(len, folded)])
    return as_jit_input(code_points, np.uint32), as_jit_input(offsets, np.int64)
