"""The compiled tokeniser. Its output is part of the model-file format."""

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_compile, jit_helper

KEY_BITS = 21  # the lowest bit is 1 for a word n-gram, and 0 for a character n-gram

_SEED = np.uint64(0xCBF29CE484222325)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SPACE = 32
_MIN_CHARACTERS, _MAX_CHARACTERS = 3, 4  # of a character n-gram
_MIN_EDITED_LETTERS = 5  # shorter words, such as "II" and "III", often differ by one letter
_MIN_EDITED_LENGTH = 10  # so do shorter labels, such as "Gambia" and "Zambia"
_IGNORED_MARKS = tuple(map(ord, ".,'_"))
_SEPARATOR, _ACCENT, _LETTER, _DIGIT, _IDEOGRAPH = range(5)


@jit_compile
def hash_ngrams(code_points: Array, offsets: Array) -> tuple[Array, Array]:
    """Return the n-gram keys of the strings between consecutive `offsets`, and their offsets.

    The n-grams are the words, the pairs of adjacent words, and the runs of 3 and 4 characters in
    each word padded with spaces. A word with a digit has no such runs: they would encode an id.
    """
    keys = np.empty(4 * len(code_points), np.int32)
    key_offsets = np.zeros(len(offsets), np.int64)
    word = np.full(len(code_points) + 2, _SPACE, np.uint32)
    n_keys = 0
    for i in range(len(offsets) - 1):
        index, stop = offsets[i], offsets[i + 1]
        previous = np.uint64(0)
        while index < stop:
            index, length, has_runs = _read_word(code_points, index, stop, word)
            if not length:
                continue
            current = _hash_range(word, 1, length + 1)
            keys[n_keys] = _get_key(current) | 1
            n_keys += 1
            if previous:
                keys[n_keys] = _get_key(_mix_bits(previous * _MULTIPLIER, current)) | 1
                n_keys += 1
            previous = current
            for size in range(_MIN_CHARACTERS, _MAX_CHARACTERS + 1 if has_runs else 0):
                for start in range(length + 3 - size):
                    keys[n_keys] = _get_key(_hash_range(word, start, start + size)) & ~1
                    n_keys += 1
        key_offsets[i + 1] = n_keys
    return keys[:n_keys], key_offsets


@jit_compile
def hash_spellings(code_points: Array, offsets: Array) -> tuple[Array, Array]:
    """Return hashes of each string and of its variants that lack one letter, and their offsets.

    A string's own hash is its first. Accents, spaces and the marks in `_IGNORED_MARKS` do not
    count. A letter is deleted only from a run of at least `_MIN_EDITED_LETTERS`, in a string
    of at least `_MIN_EDITED_LENGTH` counted characters.
    """
    keys = np.empty(len(code_points) + len(offsets), np.uint64)
    key_offsets = np.zeros(len(offsets), np.int64)
    kept = np.empty(len(code_points), np.uint32)
    is_editable = np.empty(len(code_points), np.bool_)
    n_keys = 0
    for i in range(len(offsets) - 1):
        length = n_letters = 0
        for code in code_points[offsets[i] : offsets[i + 1]]:
            kind = _classify_character(code)
            if kind == _ACCENT:
                continue
            n_letters = n_letters + 1 if kind == _LETTER else 0
            if code > _SPACE and code not in _IGNORED_MARKS:
                kept[length] = code
                is_editable[length] = False
                length += 1
            if n_letters >= _MIN_EDITED_LETTERS:
                is_editable[length - n_letters : length] = True
        for deleted in range(-1, length):
            if deleted < 0 or (is_editable[deleted] and length >= _MIN_EDITED_LENGTH):
                state = _SEED
                for index in range(length):
                    if index != deleted:
                        state = _mix_bits(state, np.uint64(kept[index]))
                keys[n_keys] = state
                n_keys += 1
        key_offsets[i + 1] = n_keys
    return keys[:n_keys], key_offsets


@jit_helper
def _read_word(code_points: Array, index: int, stop: int, word: Array) -> tuple[int, int, bool]:
    """Copy the word at `index` to `word[1:]`, followed by a space.

    Return the next index, the word's length, and whether it consists of letters only.
    """
    length = 0
    is_alphabetic = True
    while index < stop:
        kind = _classify_character(code_points[index])
        if kind == _IDEOGRAPH and length:
            break
        if kind >= _LETTER:
            length += 1
            word[length] = code_points[index]
            is_alphabetic &= kind == _LETTER
        index += 1
        if kind in (_SEPARATOR, _IDEOGRAPH):
            break
    word[length + 1] = _SPACE
    return index, length, is_alphabetic


@jit_helper
def _classify_character(code: int) -> int:
    if 0x30 <= code <= 0x39:
        return _DIGIT
    if code < 0xC0:
        return _LETTER if 0x61 <= code <= 0x7A else _SEPARATOR
    if 0x300 <= code <= 0x36F or 0xFE00 <= code <= 0xFE0F:  # also variation selectors
        return _ACCENT
    if 0x2000 <= code <= 0x206F or 0x3000 <= code <= 0x3004:  # general and CJK punctuation
        return _SEPARATOR
    # Thai, Lao, symbols, CJK and emoji are written without spaces, so each character is a word.
    is_unspaced = 0xE00 <= code <= 0xEFF or 0x2190 <= code <= 0x9FFF or code >= 0x1F000
    return _IDEOGRAPH if is_unspaced else _LETTER


@jit_helper
def _hash_range(word: Array, start: int, stop: int) -> np.uint64:
    state = _SEED
    for index in range(start, stop):
        state = _mix_bits(state, np.uint64(word[index]))
    return state


@jit_helper
def _mix_bits(state: np.uint64, value: np.uint64) -> np.uint64:
    product = (state ^ value) * _MULTIPLIER
    return product ^ (product >> np.uint64(32))


@jit_helper
def _get_key(state: np.uint64) -> np.int32:
    return np.int32((state * _MULTIPLIER) >> np.uint64(64 - KEY_BITS))
