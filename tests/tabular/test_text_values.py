"""The tokeniser and the spelling index, against direct implementations on Python strings."""

import re

import numpy as np
import pytest

from ulmus.tabular.text_values import N_KEYS, SpellingIndex, TextValues, hash_ngrams


def get_keys(text):
    return hash_ngrams(np.array([text], object))[0].tolist()


def list_ngrams(text):
    """Return the n-grams of lower-case ASCII `text`, in the tokeniser's order."""
    ngrams = []
    words = re.findall("[a-z0-9]+", text)
    for index, word in enumerate(words):
        ngrams.append(("word", word))
        if index:
            ngrams.append(("pair", words[index - 1], word))
        padded = f" {word} " if word.isalpha() else ""
        ngrams += [("run", padded[i : i + n]) for n in (3, 4) for i in range(len(padded) - n + 1)]
    return ngrams


def list_variants(label):
    """Return each variant of lower-case ASCII `label`, with its number of deleted letters."""
    indices = [i for run in re.finditer("[a-z]{5,}", label) for i in range(*run.span())]
    indices = indices if len(label.replace(" ", "")) >= 10 else []
    variants = {(label[:i] + label[i + 1 :]).replace(" ", ""): 1 for i in indices}
    return variants | {label.replace(" ", ""): 0}


def draw_strings(rng, alphabet, count, max_length):
    sizes = rng.integers(max_length + 1, size=count)
    return np.array(["".join(rng.choice(list(alphabet), size)) for size in sizes], object)


@pytest.mark.parametrize("seed", range(3))
def test_hash_ngrams_gives_one_key_to_each_reference_ngram(seed):
    strings = draw_strings(np.random.default_rng(seed), "aabc1 ,", 25, 14)
    keys, offsets = hash_ngrams(strings)
    expected = [list_ngrams(text) for text in strings]
    assert np.diff(offsets).tolist() == [len(ngrams) for ngrams in expected]
    ngrams = [ngram for row in expected for ngram in row]
    assert len(set(zip(ngrams, keys, strict=True))) == len(set(ngrams)) == len(set(keys))
    assert ((keys >= 0) & (keys < N_KEYS)).all()
    assert (keys & 1).tolist() == [ngram[0] != "run" for ngram in ngrams]


def test_hash_ngrams_keeps_the_keys_of_saved_models():
    assert get_keys("he llo")[:6] == [1416111, 150374, 1639934, 535606, 450327, 1160237]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Crème BRÛLÉE!", "creme, brulee"),
        ("Straße", "STRASSE"),
        ("\uff21\uff22\uff23", "abc"),
        ("ОТЛИЧНО", "отлично"),
        ("很好吃。", "很 好 吃"),
        ("good\ud800", "good"),
    ],
)
def test_hash_ngrams_ignores_case_accents_and_punctuation(first, second):
    assert get_keys(first) == get_keys(second) != []


def test_text_values_identify_strings_across_tables():
    first = TextValues.from_strings(np.array([1, 0, 1]), np.array(["a", "b", "unused"], object))
    second = TextValues.from_strings(np.array([0, 1]), np.array(["b", "c"], object))
    joined = first.append_rows(second).take_rows(slice(None))
    assert joined.strings[joined.codes].tolist() == ["b", "a", "b", "b", "c"]
    assert sorted(joined.strings) == ["a", "b", "c"]


@pytest.mark.parametrize("seed", range(3))
def test_spelling_index_matches_the_reference(seed):
    rng = np.random.default_rng(seed)
    categories = dict(enumerate(filter(None, draw_strings(rng, "aaaaaaabb 1", 60, 14)), 3))
    labels = draw_strings(rng, "aaaaaaabb 1", 150, 14)
    expected = []
    for label in labels:
        own = list_variants(label) if label else {}
        matches = [
            (n_edits + own[variant], code)
            for code, category in categories.items()
            for variant, n_edits in list_variants(category).items()
            if variant in own
        ]
        expected.append(min(matches, default=(0, -1))[1])
    assert SpellingIndex.from_categories(categories).find_codes(labels).tolist() == expected


def test_spelling_index_distinguishes_short_words_digits_and_signs():
    index = SpellingIndex.from_categories({0: "Police Officer III", 1: "Store 12", 2: "Grade A+"})
    same = np.array(["POLICE  OFFICER III.", "Polcie Officer III", "Polize Officer III"], object)
    other = np.array(["Police Officer II", "Store 13", "Store 1", "Grade A-", ""], object)
    countries = SpellingIndex.from_categories({0: "Gambia", 1: "Iceland"})
    assert (countries.find_codes(np.array(["Zambia", "Ireland"], object)) == -1).all()
    assert (index.find_codes(same) == 0).all()
    assert (index.find_codes(other) == -1).all()
