"""HTK's files, against scores summed by hand over HTK's own matrices."""

import itertools
import pickle
import struct

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

import dagmm
from dagmm import DataError, Unsupported, htk

STEP = """~o<VecSize>1<user><DIAGC>
~v "wide"<variance>1 4.0
~h "step"<BeginHMM><NumStates>4
<State>3<Mean>1 3e0~v"wide"<GConst>3.224171
<State>2<Mean>1 -1.0~v wide
<TransP>4 0 1 0 0  0 .6 .4 0  0 0 .9 .1  0 0 0 0<EndHMM>"""

MACROS = """~o <HMMSetId> set <StreamInfo> 1 2 <VecSize> 2 <NullD> <MFCC_E_D>
~u "origin" <Mean> 2 0 0
~i "tilted" <InvCovar> 2 2 0.5 1
~m "blob" ~u "origin" ~i "tilted"
~w "one" <SWeights> 1 1.0
~s "pair" <NumMixes> 3 ~w "one" <Stream> 1
  <Mixture> 1 0.3 ~m "blob"
  <Mixture> 3 0.704 <Mean> 2 1 2 <Variance> 2 3 4
~t "loose" <TransP> 5
  0 0.5 0.3 0 0.2
  0 0.5 0.505 0 0
  0 0.2 0.3 0.295 0.2
  0 0 0.1 0.6 0.3
  0 0 0 0 0
"""
USER = r"""~h "a\"\303\251" <BeginHMM> <NumStates> 5
<State> 2 ~s "pair" <State> 3 ~m "blob" <State> 4 ~s "pair" ~t "loose" <EndHMM>"""

SYMBOLS = """~o <VecSize> 1 <Discrete> ~h d <BeginHMM> <NumStates> 3
<State> 2 <NumMixes> 4 <DProb> 1644 3288*2 32767 <TransP> 3 0 1 0 0 .5 .5 0 0 0 <EndHMM>"""


@pytest.fixture
def files(tmp_path):
    def write(*texts):
        paths = [tmp_path / f"file{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return paths

    return write


def path_weights(transitions, densities, frames):
    """Return the weight of each path from entry to exit, by HTK's numbers."""
    last = len(transitions)
    weights = {}
    for path in itertools.product(range(2, last), repeat=len(frames)):
        moves = [transitions[i - 1][j - 1] for i, j in itertools.pairwise((1, *path, last))]
        outputs = [densities[state](frame) for state, frame in zip(path, frames, strict=True)]
        weights[path] = np.prod(moves + outputs)
    return weights


@pytest.mark.parametrize("length", [2, 3, 6])
def test_scores_and_paths_are_htks(files, length):
    model = htk.read_models(*files(STEP))["step"]
    frames = np.linspace(-2, 4, length)
    matrix = [[0, 1, 0, 0], [0, 0.6, 0.4, 0], [0, 0, 0.9, 0.1], [0] * 4]
    weights = path_weights(matrix, {2: norm(-1, 2).pdf, 3: norm(3, 2).pdf}, frames)
    assert model.log_likelihood(frames) == pytest.approx(np.log(sum(weights.values())), rel=1e-12)
    assert tuple(model.decode(frames)["s"]) == max(weights, key=weights.get)
    assert model.log_likelihood(frames[:1]) == -np.inf


@pytest.mark.parametrize("length", [1, 2, 5])
def test_macros_mixtures_and_rounded_rows(files, tmp_path, length):
    models = htk.read_models(*files(MACROS, USER))
    htk.write_models(tmp_path / "out", models)
    blob = multivariate_normal([0, 0], np.linalg.inv([[2, 0.5], [0.5, 1]])).pdf

    def pair(x):
        return 0.3 * blob(x) + 0.704 * multivariate_normal([1, 2], [3, 4]).pdf(x)

    matrix = np.array(MACROS.split()[-25:], float).reshape(5, 5)
    frames = np.random.default_rng(0).normal(size=(length, 2))
    expected = np.log(sum(path_weights(matrix, {2: pair, 3: blob, 4: pair}, frames).values()))
    for found in models, htk.read_models(tmp_path / "out"):
        assert found['a"é'].log_likelihood(frames) == pytest.approx(expected, rel=1e-12)


def test_symbols(files, tmp_path):
    htk.write_models(tmp_path / "out", htk.read_models(*files(SYMBOLS)))
    model = htk.read_models(tmp_path / "out")["d"]
    assert model.log_likelihood([1, 3]) == pytest.approx(np.log(0.5**3 * 0.25), abs=1e-3)
    assert model.log_likelihood([4]) == pytest.approx(np.log(0.5e-6), abs=1e-3)
    assert "32767" in (tmp_path / "out").read_text()
    strict = htk.read_models(*files(SYMBOLS), discrete_zero=True)["d"]
    assert strict.log_likelihood([4]) == -np.inf


def test_many_unseen_symbols_each_score_the_floor(files):
    text = SYMBOLS.replace("4 <DProb>", "20003 <DProb>").replace("32767", "32767*20000")
    score = htk.read_models(*files(text))["d"].log_likelihood([1, 9000])
    assert score == pytest.approx(np.log(0.25) - (1644 + 32767) / 2371.8, rel=1e-12)
    with pytest.raises(DataError, match="up to 32767"):
        htk.read_models(*files(SYMBOLS.replace("32767", "40000")))


def mixture(*weights):
    """One state, whose components have means 0, 30, ... and unit variance."""
    parts = [
        f"<Mixture> {i + 1} {w} <Mean> 1 {30 * i} <Variance> 1 1" for i, w in enumerate(weights)
    ]
    return f"""~h m <BeginHMM> <NumStates> 3 <State> 2 <NumMixes> {len(parts)} {" ".join(parts)}
    <TransP> 3 0 1 0 0 .5 .5 0 0 0 <EndHMM>"""


@pytest.mark.parametrize(
    ("weights", "density"),
    [
        ((0.99999, 1e-5), 0.99999 * norm.pdf(30)),
        ((0.99998, 2e-5), 2e-5 * norm.pdf(0)),
        ((0.995,), norm.pdf(30)),
    ],
)
def test_mixture_weights_count_as_in_hvite(files, weights, density):
    model = htk.read_models(*files(mixture(*weights)))["m"]
    assert model.log_likelihood([30.0]) == pytest.approx(np.log(density / 2), rel=1e-12)


def test_a_component_that_htk_would_skip_is_not_written(files, tmp_path):
    models = htk.read_models(*files(mixture(0.5, 0.5)))
    output = models["m"].params["P(o[t] | s[t])"]
    models["m"].params["P(o[t] | s[t])"] = {**output, "weight": [[1 - 1e-6, 1e-6]] * 2}
    with pytest.raises(Unsupported, match="skips"):
        htk.write_models(tmp_path / "out", models)


def test_the_kind_is_kept_without_its_storage_qualifiers(files, tmp_path):
    def written(models, **options):
        htk.write_models(tmp_path / "out", models, **options)
        return (tmp_path / "out").read_text().splitlines()[0].split()[-1]

    (model,) = htk.read_models(*files(MACROS, USER)).values()
    frames = np.random.default_rng(0).normal(size=(60, 2))
    for twin in model, pickle.loads(pickle.dumps(model)), model.copy().fit(frames, max_iter=1):
        assert written({"m": twin}) == "<MFCC_E_D>"
    assert written({"m": model}, kind="plp_c_0_k") == "<PLP_0>"
    inner = STEP.replace("<user>", "").replace("<BeginHMM>", "<BeginHMM><FBANK_K>")
    banks = htk.read_models(*files(inner))
    assert written(banks) == "<FBANK>"
    with pytest.raises(Unsupported, match="'FBANK', 'USER'"):
        written(banks | {"other": htk.read_models(*files(STEP))["step"]})
    with pytest.raises(dagmm.ParameterError, match="real outputs"):
        written(banks, kind="DISCRETE")
    with pytest.raises(Unsupported, match="MFCC_V"):
        written(htk.read_models(*files(SYMBOLS.replace("Discrete", "MFCC_V"))))


def test_a_model_file_keeps_the_kind_and_holds_no_other_text_there(files, tmp_path):
    (model,) = htk.read_models(*files(MACROS, USER)).values()
    model.save(path := tmp_path / "model.json")
    htk.write_models(tmp_path / "out", {"m": dagmm.load(path)})
    assert "<MFCC_E_D>" in (tmp_path / "out").read_text()
    path.write_text(path.read_text().replace("MFCC_E_D", "USER> ~h x <USER"))
    with pytest.raises(dagmm.DagmmError, match="not a kind of HTK features"):
        dagmm.load(path)


@pytest.mark.parametrize(
    ("labels", "symbols"),
    [([0, 1, 2], [3, 2]), (["b", 0, "a"], [3, 2]), ([1, 2, 3], [3, 2]), ([5, 1, 2], [2, 1])],
)
def test_models_and_features_number_their_symbols_alike(tmp_path, labels, symbols):
    model = dagmm.zoo.standard(1, labels).randomize(0)
    model.params["P(o[t] | s[t])"] = [[0.6, 0.3, 0.1]]
    htk.write_models(tmp_path / "m", {"m": model}, exit_probability=0.5)
    htk.write_features(tmp_path / "f", [labels[2], labels[1]], "DISCRETE", labels=labels)
    assert list(struct.unpack(">2h", (tmp_path / "f").read_bytes()[12:])) == symbols
    score = htk.read_models(tmp_path / "m")["m"].log_likelihood(htk.read_features(tmp_path / "f"))
    assert score == pytest.approx(np.log(0.1 * 0.3 / 4), abs=1e-3)


def test_symbols_that_htk_would_misread_are_refused(tmp_path):
    with pytest.raises(DataError, match="Frame 1 is below 1"):
        htk.write_features(tmp_path / "f", [2, 0], "DISCRETE")
    with pytest.raises(DataError, match="3 is not one of"):
        htk.write_features(tmp_path / "f", [0, 3], "DISCRETE", labels=3)
    models = {name: dagmm.zoo.standard(1, list(name)).randomize(0) for name in ("ab", "bc")}
    with pytest.raises(Unsupported, match="codebook"):
        htk.write_models(tmp_path / "m", models, exit_probability=0.5)


def test_a_refitted_model_keeps_its_ties_and_can_be_written(files, tmp_path):
    model = htk.read_models(*files(STEP))["step"]
    data = [np.array([-2, 0, -1, 5, 2.0]), np.array([0, 3, 4.0])]
    before = model.log_likelihood(data)
    htk.write_models(tmp_path / "out", {"step": model.fit(data)})
    again = htk.read_models(tmp_path / "out")["step"]
    assert again.log_likelihood(data) == pytest.approx(model.log_likelihood(data), rel=1e-12)
    assert again.log_likelihood(data) > before
    assert len(set(again.params["P(o[t] | s[t])"]["cov"].flat)) == 1


def test_a_model_without_exits_needs_one(tmp_path):
    states = dagmm.Categorical(2, allowed="left-to-right", end=[1])
    model = dagmm.Model("P(z[t] | z[t-1]) P(x[t] | z[t])", {"z": states, "x": dagmm.Gaussian()})
    model.randomize(0)
    with pytest.raises(Unsupported, match="exit_probability"):
        htk.write_models(tmp_path / "out", {"m": model})
    assert not list(tmp_path.iterdir())
    htk.write_models(tmp_path / "out", {"m": model}, exit_probability=0.25)
    score = htk.read_models(tmp_path / "out")["m"].log_likelihood([0, 1])
    assert score == pytest.approx(model.log_likelihood([0, 1]) + np.log(0.25))


def test_every_truncation_is_an_error(files):
    text = MACROS + USER
    for end in range(len(text)):
        with pytest.raises(DataError):
            htk.read_models(*files(text[:end]))


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("<user>", "<StreamInfo> 2 1 1", Unsupported, "several streams"),
        ("<DIAGC>", "<PoissonD>", Unsupported, "POISSOND"),
        ("<Mean>1 3e0", "<TMix> a 1", Unsupported, "TMIX"),
        ("<State>2", "<State>2 <SWeights> 1 0.5", Unsupported, "SWEIGHTS"),
        ("~v wide", "~x a", Unsupported, "~x"),
        ("~v wide", "~v narrow", DataError, "line 5: ~v 'narrow' is not defined"),
        ("<State>2", "<State>3", DataError, "defined twice"),
        ("1 -1.0", "2 -1.0 1", DataError, "vector size is 2"),
        ("3e0", "3e999", DataError, "too large"),
        ("4.0", "-4.0", DataError, "positive"),
        (".9 .1", ".9 .3", DataError, "sum to 1"),
        (".9 .1", "1 0", DataError, "exit"),
        ("<BeginHMM>", ":\x00", DataError, "binary"),
    ],
)
def test_refusals_name_the_cause(files, old, new, error, message):
    with pytest.raises(error, match=message):
        htk.read_models(*files(STEP.replace(old, new)))


def test_shared_parts_cannot_exhaust_memory(files):
    size, count = 300, 3000
    blob = f"~m m <Mean> {size} {'0 ' * size} <InvCovar> {size} "
    blob += " ".join(map(str, np.eye(size, dtype=int)[np.triu_indices(size)]))
    state = "".join(f"<Mixture> {i + 1} {1 / count} ~m m " for i in range(count))
    model = f"~h h <BeginHMM> <NumStates> 3 <State> 2 <NumMixes> {count} {state}"
    with pytest.raises(dagmm.TooLarge):
        htk.read_models(*files(f"{blob} {model} <TransP> 3 0 1 0 0 0 1 0 0 0 <EndHMM>"))


def test_a_compressed_file_with_a_checksum(tmp_path):
    body = struct.pack(">4f4h", 2, 4, 1, -2, 3, 6, -5, 2)
    checksum = 0
    for word in struct.unpack(">12H", body):
        checksum = (checksum * 65536 + word) % 36897
    content = struct.pack(">iihH", 6, 100000, 4, 6 | 0o112000) + body + struct.pack(">H", checksum)
    path = tmp_path / "features"
    path.write_bytes(content)
    assert htk.read_features(path).tolist() == [[2, 1], [-2, 0]]
    assert htk.read_header(path) == ("MFCC_C_K_T", 0.01, 2, 2)
    for damaged in [content[:end] for end in range(len(content))] + [
        content[:-3] + b"\7" + content[-2:]
    ]:
        path.write_bytes(damaged)
        with pytest.raises(DataError):
            htk.read_features(path)


@pytest.mark.parametrize(("kind", "error"), [("USER", 0), ("PLP_K", 0), ("MFCC_E_C_K", 1e-4)])
def test_features_round_trip(tmp_path, kind, error):
    frames = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32) * [1, 0, 0, 1]
    frames[:, 1] = -7
    htk.write_features(tmp_path / "f", frames, kind, period=0.025)
    np.testing.assert_allclose(htk.read_features(tmp_path / "f"), frames, rtol=0, atol=error)
    assert htk.read_header(tmp_path / "f") == (kind, 0.025, 50, 4)


def test_features_that_do_not_fit_are_refused(tmp_path):
    htk.write_features(tmp_path / "f", [1, 300], "DISCRETE")
    for frames, kind in ([1e39], "USER"), ([np.nan], "USER"), ([40000], "DISCRETE"), ([1], "MP3"):
        with pytest.raises(DataError):
            htk.write_features(tmp_path / "f", frames, kind)
    assert htk.read_features(tmp_path / "f").tolist() == [[1], [300]]


def test_a_file_from_hcopy_is_rewritten_byte_for_byte(real_data, tmp_path):
    path = real_data / "htk" / "pyhtk" / "file.htk"
    assert htk.read_header(path) == ("MFCC_D_A_0", 0.01, 623, 39)
    htk.write_features(tmp_path / "f", htk.read_features(path), "MFCC_D_A_0")
    assert (tmp_path / "f").read_bytes() == path.read_bytes()
