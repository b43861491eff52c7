"""The model file round-trips exactly, and fails clearly."""

import datetime
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import dagmm
from dagmm import Categorical, DataError, Gaussian, Input, Model
from tests.strategies import random_spec
from tests.worked_example import EMITS, MOVES, START

VERSION_1 = Path(__file__).parent / "files" / "version-1.json"


class Exponential(dagmm.Family):
    domains = {"rate": dagmm.Domain.POSITIVE}  # noqa: RUF012

    def __init__(self, shift=0.0):
        self.shift = shift

    def log_density(self, prepared, values, inputs):
        return np.log(prepared["rate"]) - (values - self.shift) * prepared["rate"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def reloaded(model, path, **options):
    model.save(path)
    json.loads(path.read_text("utf-8"), parse_constant=pytest.fail)  # strict JSON
    return dagmm.load(path, **options)


def snapshot(model):
    definition = model.definition
    return (
        model.formula,
        definition.template.condition_on,
        {
            name: (type(f), repr(sorted((vars(f) | {"main": "cached"}).items())))
            for name, f in definition.families.items()
        },
        {
            f: {k: (v.shape, v.tobytes()) for k, v in p.items()}
            for f, p in definition.params.items()
        },
        {factor: mask.tolist() for factor, mask in definition.supports.items()},
        {part: mask.tolist() for part, mask in definition.frozen.items()},
        definition.stationary,
        definition.ties,
    )


def test_labels_zeros_ties_and_freezes_survive_another_step(path):
    model = Model(f"{MOVES} {EMITS}", {"s": 2, "o": ["07", 7, "7.0"]})
    model.params = {
        START: [0.5, 0.5],
        MOVES: [[0.7, 0.3]] * 2,
        EMITS: [[1 / 3, 2 / 3, 0], [0.2, 0.3, 0.5]],
    }
    data = ["07", 7, "7.0", 7, 7, "07"]
    model.tie(MOVES, across="s").fit({"o": data}, max_iter=1, freeze=[START])
    loaded = reloaded(model, path)
    assert loaded.labels["o"] == ["07", 7, "7.0"]
    assert loaded.log_likelihood(data) == model.log_likelihood(data)
    before = loaded.params[MOVES]
    assert snapshot(loaded.fit(data, max_iter=1)) == snapshot(model.fit(data, max_iter=1))
    assert loaded.params[START].tolist() == [0.5, 0.5]
    assert loaded.params[EMITS][0, 2] == 0
    assert loaded.params[MOVES][0, 0] == loaded.params[MOVES][1, 0] != before[0, 0]


@pytest.mark.parametrize("seed", range(40))
def test_random_models_round_trip(path, seed):
    model = random_spec(seed).model()
    assert snapshot(reloaded(model, path)) == snapshot(model)
    assert snapshot(reloaded(model.copy(params=False), path)) == snapshot(model.copy(params=False))


@pytest.mark.parametrize(
    "family",
    [
        Categorical([True, 2, 3.0, "é\ud800", "Infinity", np.inf, 2**70, (1, ("a",)), b"\xff"]),
        Categorical([datetime.date(2000, 1, 2), datetime.datetime(2000, 1, 2, 3), Decimal("0.10")]),
        Categorical(["a", 1], allowed=[[1, 0], [1, 1]], start=[1], end={"a": 0.25}, unknown="a"),
        Gaussian("one"),
        Gaussian(["a", "b"], "full", min_variance=[0.1, 0.2]),
        dagmm.GaussianMixture(2, ["a"], "spherical", 0.5),
        dagmm.Gamma(zeros=True),
        dagmm.Poisson(),
        dagmm.VonMises(),
    ],
)
def test_families_round_trip(path, family):
    model = Model(f"{MOVES} P(`an o`[t] | s[t])", {"s": 2, "an o": family})
    assert snapshot(reloaded(model, path)) == snapshot(model)
    model.params[START] = "stationary"
    assert snapshot(reloaded(model.randomize(0), path)) == snapshot(model)


def test_a_logit_with_a_forbidden_label(path):
    variables = {"s": 3, "x": Input(), "k": Input(["u", "v"])}
    model = Model("P(s[t] | s[t-1], x[t], k)", variables).randomize(0)
    model.params["P(s[t] | s[t-1], x[t], k)"]["intercept"] = np.tile([-np.inf, 0, 1], (3, 2, 1))
    assert snapshot(reloaded(model, path)) == snapshot(model)


def test_fitted_zeros_stay_free_and_learnt_labels_open(path):
    model = reloaded(Model("P(o[t] | o[t-1])").fit("aab", prior=0), path)
    with pytest.warns(UserWarning, match="never saw"):
        model.log_likelihood("az")
    assert model.fit("ba", prior=1).params["P(o[0])"].all()


def test_a_users_family_is_loaded_only_when_handed_over(path):
    model = Model("P(o[t])", {"o": Exponential(shift=1.0)}, {"P(o[t])": 2})
    loaded = reloaded(model, path, families=[Exponential])
    assert loaded.log_likelihood([4.0]) == pytest.approx(np.log(2) - 6)
    with pytest.raises(dagmm.Unsupported, match="families="):
        dagmm.load(path)


def test_a_stored_version_1_file_still_loads(path):
    model = dagmm.load(VERSION_1)
    # One step of the stationary (2/3, 1/3), a symbol, and a Gaussian about 0 or 2 of variance 1.
    expected = np.log((2 / 3 * 0.5 * np.exp(-2) + 1 / 3 * 0.25) / np.sqrt(2 * np.pi))
    assert model.log_likelihood({"o": [7], "y": [2.0]}) == pytest.approx(expected, rel=1e-12)
    assert snapshot(reloaded(model, path)) == snapshot(model)
    assert model.n_parameters == 2 + 3 + 1


def test_version_2_opens(path):
    model = dagmm.load(VERSION_1.with_name("version-2.json"))
    # The first symbol, either move and the second symbol; and two angles from the uniform circle.
    expected = np.log(0.5 * (0.75 * 0.5 + 0.25 * 0.75) / 360**2)
    data = {"o": [1, 1], "a": [10, 350]}
    assert model.log_likelihood(data) == pytest.approx(expected, rel=1e-12)
    assert model.aic(data | {"s": [0, 0]}) == model.aic(data)
    assert snapshot(reloaded(model, path)) == snapshot(model)


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ('"version": 1', '"version": 3', dagmm.Unsupported, "Upgrade"),
        ('"Gaussian"', '"os.system"', dagmm.Unsupported, "not built in"),
        ('"dagmm"', '"other"', DataError, "not a model file"),
        ('"ties"', '"tries"', DataError, "tries"),
        ('"ties"', '"formula": "", "ties"', DataError, "twice"),
        ("[0.8, 0.2]", "[0.8, 0.3]", DataError, "sums to 1.1"),
        ("[0.8, 0.2]", "[0.7, 0.3]", DataError, "not stationary"),
        ("[1.0, 1.0]", "[1.0, 2.0]", DataError, "breaks its tie"),
        ("[0.0, 2.0]", "[0.0, NaN]", DataError, "NaN"),
        ('"mean": true', '"mean": [1]', DataError, "mask"),
        ('["07", 7, "7.0"]', "16000000", DataError, "labels"),
        ("\n}", "", DataError, "damaged"),
    ],
)
def test_damage_is_named(path, old, new, error, message):
    path.write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(error, match=message):
        dagmm.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    path.write_text("old")
    with pytest.raises(dagmm.Unsupported, match="cannot hold"):
        Model("P(o[t])", {"o": [object()]}).save(path)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(dagmm.FileError, match="No space"):
        Model("P(o[t])").save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_saving_keeps_a_link_and_its_permissions(path):
    path.touch(mode=0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    Model("P(o[t])").save(link)
    assert (dagmm.load(path).formula, path.stat().st_mode & 0o777) == ("P(o[t])", 0o600)
