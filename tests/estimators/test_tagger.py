"""The Tagger, against enumeration, counts made by hand, and scikit-learn's own answers."""

import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from dagmm import DataError, ParameterError, SparseNetwork, Tagger, TooLarge
from dagmm.estimators.tagging.backoff import BackOff
from dagmm.estimators.tagging.lattice import Lattice, path_score
from dagmm.estimators.tagging.weights import learn_weights

CRITERIA = ("hmm", "g-hmm", "pairwise", "d-hmm", "mpm", "combined")


def language(count, seed):
    """Nouns end in -os and verbs in -ei, on ever new stems. "fish" is told only by its place."""
    rng = np.random.default_rng(seed)

    def word(tag):
        stem = "".join(rng.choice(list("βγδκλμνπρτ"), 4))
        return "to" if tag == "D" else "fish" if rng.random() < 0.3 else stem + endings[tag]

    endings = {"N": "os", "V": "ei"}
    tags = [list(rng.choice(["DNV", "DNVDN", "DN"])) for _ in range(count)]
    return [list(map(word, sentence)) for sentence in tags], tags


TRAIN, TEST = language(150, 0), language(40, 1)


@pytest.fixture(scope="module")
def tagger():
    return Tagger().fit(*TRAIN)


def own_features(sentence, position):
    return {"end": sentence[position][-2:], "place": position / 4}


def every_path(tagger, sentence):
    """Score each tagging by reading the terms one token at a time."""
    terms = tagger.scorer_(tagger.reader_.read([sentence]))
    scores = {}
    for path in itertools.product(range(len(tagger.classes_)), repeat=len(sentence)):
        padded = [0, 0, *(tag + 1 for tag in path), 0]
        scores[tuple(tagger.classes_[list(path)])] = sum(
            tagger.weights_[name] * table[row % len(table)][*padded[row + 4 - table.ndim : row + 3]]
            for name, table in terms.items()
            for row in range(len(sentence) + 1)
        )
    return dict(zip(scores, softmax(list(scores.values())), strict=True))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_each_criterion_tags_unseen_words_and_agrees_with_enumeration(criterion, order):
    tagger = Tagger(criterion, order=order).fit(*TRAIN)
    assert tagger.score(*TEST) > 0.97
    sentences = [["fish", "?", "fish", "new"], ["fish"], ["x", "to"]]
    answers = zip(tagger.predict(sentences), tagger.predict_proba(sentences), strict=True)
    for sentence, (tags, marginals) in zip(sentences, answers, strict=True):
        paths = every_path(tagger, sentence)
        assert paths[tuple(tags)] == pytest.approx(max(paths.values()))
        expected = [
            [sum(p for path, p in paths.items() if path[i] == tag) for tag in tagger.classes_]
            for i in range(len(sentence))
        ]
        np.testing.assert_allclose(marginals, expected, atol=1e-6)
        best = tagger.best_paths(sentence, 5)
        wanted = np.log(sorted(paths.values(), reverse=True)[:5])
        np.testing.assert_allclose([score for _, score in best], wanted, atol=1e-4)
        np.testing.assert_allclose([np.log(paths[tuple(p)]) for p, _ in best], wanted, atol=1e-4)
        assert len({tuple(path) for path, _ in best}) == len(wanted)


def test_the_hmm_criterion_is_the_counted_hmm_once_smoothing_fades():
    words = [["a", "b"], ["a", "a"], ["b", "a"], ["a"]]
    tags = [["X", "Y"], ["Y", "X"], ["X", "X"], ["Y"]]
    start, moves = {"X": 1 / 2, "Y": 1 / 2}, {"XX": 1 / 4, "XY": 1 / 4, "YX": 1 / 3}
    end, emits_a = {"X": 1 / 2, "Y": 2 / 3}, {"X": 3 / 4, "Y": 2 / 3}
    joint = {(i, j): start[i] * p * end[j] * emits_a[i] * emits_a[j] for (i, j), p in moves.items()}
    best = Tagger("hmm").fit(words * 3000, tags * 3000).best_paths(["a", "a"], 3)
    found = {tuple(path): np.exp(score) for path, score in best}
    assert found == pytest.approx({k: p / sum(joint.values()) for k, p in joint.items()}, abs=1e-3)


def test_back_off_gives_the_wider_context_the_weight_of_the_outcomes_seen():
    table = BackOff([np.array([7, 7, 7, 9], np.uint64)], np.array([0, 0, 1, 1]), 2)
    expected = [[3 / 5, 2 / 5], [1 / 4, 3 / 4], [1 / 2, 1 / 2]]
    np.testing.assert_allclose(table([np.array([7, 9, 8], np.uint64)]), expected)


def test_mpm_is_the_users_classifier_on_the_users_features():
    def matrix(sentences, transform):
        return transform([own_features(s, i) for s in sentences for i in range(len(s))])

    vectorizer = DictVectorizer()
    alone = LogisticRegression().fit(
        matrix(TRAIN[0], vectorizer.fit_transform), np.concatenate(TRAIN[1])
    )
    tagger = Tagger("mpm", classifier=LogisticRegression(), features=own_features).fit(*TRAIN)
    expected = alone.predict_proba(matrix(TEST[0], vectorizer.transform))
    np.testing.assert_allclose(np.concatenate(tagger.predict_proba(TEST[0])), expected, atol=2e-3)


@pytest.mark.parametrize(
    "classifier", [LinearSVC(), DecisionTreeClassifier(), GaussianNB(), SparseNetwork(8)]
)
@pytest.mark.parametrize("criterion", ["d-hmm", "combined"])
def test_any_classifier_serves_and_is_left_unfitted(classifier, criterion):
    assert Tagger(criterion, classifier=classifier).fit(*TRAIN).score(*TEST) > 0.95
    assert not hasattr(classifier, "classes_")


def test_a_window_of_states_sees_what_the_standard_hmm_cannot():
    words, tags = [["p", "w"], ["q", "w"]] * 20, [["A", "X"], ["A", "Y"]] * 20
    assert Tagger("hmm").fit(words, tags).score(words, tags) == 0.75
    for criterion in "g-hmm", "pairwise":
        assert Tagger(criterion).fit(words, tags).score(words, tags) == 1
        assert Tagger(criterion).fit([w[::-1] for w in words], [t[::-1] for t in tags]).predict(
            [["w", "p"], ["w", "q"]]
        ) == [["X", "A"], ["Y", "A"]]


def test_the_second_order_chain_remembers_two_tags():
    words, tags = [["p", "w", "w"], ["q", "w", "w"]] * 20, [list("PAX"), list("QAY")] * 20
    assert Tagger("hmm").fit(words, tags).score(words, tags) < 1
    assert Tagger("hmm", order=2).fit(words, tags).score(words, tags) == 1


def test_the_gradient_is_that_of_the_paths_total_weight(tagger):
    corpus = tagger.reader_.read([["fish", "x", "fish"], ["y"]])
    terms, weights = tagger.scorer_(corpus), dict.fromkeys(tagger.weights_, 0.1)
    total, gradient = Lattice(corpus, terms, weights).expected()
    moved = [Lattice(corpus, terms, weights | {n: 0.1 + 1e-7}).expected()[0] for n in terms]
    np.testing.assert_allclose(gradient, (moved - total) / 1e-7, atol=1e-3)


def test_learning_recovers_the_weights_that_made_the_tags(tagger):
    corpus, rng = tagger.reader_.read([["x"] * 5] * 600), np.random.default_rng(0)
    terms = {name: rng.normal(size=(corpus.rows, 4)) for name in ("signal", "noise")}
    noisy = 0.8 * terms["signal"] + rng.gumbel(size=(corpus.rows, 4))
    states = (noisy[:, 1:].argmax(axis=1) + 1) * corpus.is_token
    assert path_score(terms["noise"], corpus, states) == pytest.approx(
        sum(row[state] for row, state in zip(terms["noise"], states, strict=True))
    )
    weights = learn_weights(corpus, states, terms, {"signal": 0.5, "noise": 0.5})
    assert weights == pytest.approx({"signal": 0.8, "noise": 0}, abs=0.08)


@pytest.mark.parametrize("criterion", ["hmm", "combined"])
@pytest.mark.parametrize(
    "form",
    [
        lambda words, hints: [{"word": w, "pos": h} for w, h in zip(words, hints, strict=True)],
        lambda words, hints: list(zip(words, hints, strict=True)),
        lambda words, hints: pd.DataFrame({"pos": hints, "form": words}),
        lambda words, hints: [{"word": "w"} | ({"flag": True} if h else {}) for h in hints],
        lambda words, hints: [{"x": h + int(w) / 1e4} for w, h in zip(words, hints, strict=True)],
    ],
    ids=["dicts", "tuples", "frames", "optional key", "measurements"],
)
def test_columns_beside_the_word_are_used(form, criterion):
    rng = np.random.default_rng(0)
    tags = np.array([rng.permutation([0, 0, 1, 1]) for _ in range(120)]).tolist()
    sentences = [form(rng.integers(999, size=4).astype(str).tolist(), hints) for hints in tags]
    tagger = Tagger(criterion).fit(sentences[:100], tags[:100])
    assert tagger.score(sentences[100:], tags[100:]) > 0.97


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_smallest_corpora_and_empty_sentences(criterion):
    assert Tagger(criterion).fit([["a"]], [[7]]).predict([[], ["b", "a"], []]) == [[], [7, 7], []]
    tagger = Tagger(criterion).fit([["a", "\ud800", ""], []], [[7, "7", (1, 2)], []])
    assert tagger.predict([["a", "\ud800", ""]]) == [[7, "7", (1, 2)]]
    assert (tagger.predict([]), tagger.predict([[]])) == ([], [[]])
    assert tagger.predict_proba([[]])[0].shape == (0, 3)


def test_strings_of_symbols_are_sentences():
    assert Tagger("hmm").fit(["ACCA", "CAC"], ["xyyx", "yxy"]).predict(["CA"]) == [["y", "x"]]


def test_a_large_tag_set_does_without_the_terms_on_pairs():
    words = np.random.default_rng(0).integers(40, size=(200, 5)).astype(str).tolist()
    tagger = Tagger().fit(words, words)
    assert set(tagger.weights_) == {"transition", "posterior", "prior", "emission"}
    assert tagger.predict(words[:20]) == words[:20]


def test_answers_do_not_depend_on_the_other_sentences(tagger):
    assert tagger.predict(TEST[0] * 250) == [tagger.predict([s])[0] for s in TEST[0]] * 250


def test_mpm_answers_alike_on_many_rows():
    tagger = Tagger("mpm").fit(*TRAIN)
    assert tagger.predict(TEST[0] * 250) == tagger.predict(TEST[0]) * 250


def test_it_clones_pickles_repeats_and_leaves_its_inputs_alone(tagger):
    given, state = copy.deepcopy(TRAIN), np.random.get_state()[1:3]  # noqa: NPY002
    expected = np.concatenate(tagger.predict_proba(TEST[0]))
    for twin in clone(tagger).fit(*given), pickle.loads(pickle.dumps(tagger)):
        np.testing.assert_allclose(
            np.concatenate(twin.predict_proba(TEST[0])), expected, atol=1e-12
        )
    Tagger(random_state=None).fit(*given)
    assert given == TRAIN
    np.testing.assert_equal(np.random.get_state()[1:3], state)  # noqa: NPY002


def test_grid_search_finds_the_better_criterion():
    words, tags = [["p", "w"], ["q", "w"]] * 20, [["A", "X"], ["A", "Y"]] * 20
    search = GridSearchCV(Tagger(), {"criterion": ["hmm", "g-hmm"]}, cv=2).fit(words, tags)
    assert search.best_params_ == {"criterion": "g-hmm"}


@pytest.mark.parametrize(
    ("options", "sentences", "tags", "error", "message"),
    [
        ({"criterion": "dhmm"}, *TRAIN, ParameterError, "Did you mean 'd-hmm'"),
        ({"order": 3}, *TRAIN, ParameterError, "order is 3"),
        ({"window": 10**6}, *TRAIN, ParameterError, "window"),
        ({"classifier": LinearSVC}, *TRAIN, ParameterError, "parentheses"),
        ({"features": "words"}, *TRAIN, ParameterError, "function"),
        ({"features": lambda s, i: {"x": np.nan}}, *TRAIN, DataError, "NaN"),
        ({"features": lambda s, i: s[i]}, *TRAIN, DataError, "result of features"),
        ({"random_state": -1}, *TRAIN, ParameterError, "random_state"),
        ({}, [], [], DataError, "no token"),
        ({}, [["a"], ["b"]], [["X"]], DataError, "Found 1 items in tags"),
        ({}, [["a"], ["b", "c"]], [["X"], ["Y"]], DataError, "tags of sentence 1"),
        ({}, [["a"], ["b"]], [["X"], [None]], DataError, "sentence 1 is missing"),
        ({}, [[{"word": ["a"]}]], [["X"]], DataError, "Column 'word'"),
        ({"order": 2}, [range(600)], [range(600)], TooLarge, "order=1"),
    ],
)
def test_bad_training_input_is_named(options, sentences, tags, error, message):
    with pytest.raises(error, match=message):
        Tagger(**options).fit(sentences, tags)


def test_bad_input_to_predict_is_named(tagger):
    with pytest.raises(NotFittedError, match="Call fit"):
        Tagger().predict([["a"]])
    with pytest.raises(DataError, match="list of tokens"):
        tagger.predict(["to", "fish"])
    with pytest.raises(DataError, match="sentence 1 has no column 'word'"):
        tagger.predict([["to"], [{"form": "fish"}]])


def test_one_tag_suits_a_classifier_that_needs_two():
    tagger = Tagger(classifier=LogisticRegression()).fit([["a", "b"]], [["X", "X"]])
    assert tagger.predict([["c"]]) == [["X"]]
