"""Pictures show what the model holds, and users' text stays text."""

import io
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import dagmm
from dagmm import plot, zoo
from dagmm.plot.canvas import ACCENT, FAINT, state_colours

HMMSDO = "P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t])"
AWKWARD = r"$\frac{$<b>&"


def edges(ax, colour=None):
    return {line.get_label() for line in ax.lines if colour in (None, line.get_color())}


def nodes(ax):
    return {patch.get_label(): patch for patch in ax.patches if patch.get_label()}


def shaded(ax):
    return {name for name, patch in nodes(ax).items() if to_hex(patch.get_facecolor()) != "#ffffff"}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return {"id": [1, 2] * 40, "o": np.repeat([0, 5, 0, 5], 20) + rng.normal(size=80)}


@pytest.fixture(scope="module")
def fitted(data):
    return zoo.standard([AWKWARD, "_b"], dagmm.Gaussian()).fit(data, by="id", restarts=1)


def test_the_unrolled_graph_and_the_template():
    (ax,) = plot.unrolled(HMMSDO, 2).axes
    assert edges(ax) == {"s[0] -> o[0]", "s[1] -> o[1]", "s[0] -> s[1]", "o[0] -> s[1]"}
    assert shaded(ax) == {"o[0]", "o[1]"}
    (ax,) = plot.template(HMMSDO, observed=["s"]).axes
    assert edges(ax) - edges(ax, FAINT) == {"s[t] -> o[t]", "s[t-1] -> s[t]", "o[t-1] -> s[t]"}
    assert shaded(ax) == {"s[t-1]", "s[t]"}


@pytest.mark.parametrize(
    "model", [zoo.higher_order(2, 2, order=3), zoo.factorial(2, 2, chains=3), zoo.mixture(2, 2)]
)
def test_no_edge_runs_through_a_node(model):
    (ax,) = plot.unrolled(model, 5).axes
    for line in ax.lines:
        for name, node in nodes(ax).items():
            offsets = (line.get_xydata() - node.center) / [node.width / 2, node.height / 2]
            assert np.hypot(*offsets.T).min() >= 1 - 1e-9, (line.get_label(), name)


def test_a_rewrite_marks_the_edges_that_changed():
    model = dagmm.Model(HMMSDO)
    before, after = plot.rewrite(model, model.reverse("o[t-1] -> s[t]"), 3).axes
    assert edges(before, ACCENT) == {"o[0] -> s[1]", "o[1] -> s[2]"}
    assert edges(after, ACCENT) == {"s[1] -> o[0]", "s[2] -> o[1]"}


def test_the_junction_tree_of_a_chain():
    (ax,) = plot.junction_tree("P(s[t] | s[t-1]) P(o[t] | s[t])", 2).axes
    assert set(nodes(ax)) == {"o[0], s[0]", "s[0], s[1]", "o[1], s[1]"}
    assert {text.get_text() for text in ax.texts} - set(nodes(ax)) == {"s[0]", "s[1]"}


def test_transitions_run_from_row_to_column():
    model = dagmm.Model(HMMSDO, {"s": 2, "o": ["a", "b"]})
    model.params["P(s[t] | o[t-1], s[t-1])"] = [np.eye(2), [[0.003, 0.997], [0, 1]]]
    (ax,) = plot.transitions(model, given={"o[t-1]": "b"}).axes
    assert edges(ax) == {"0 -> 1", "1 -> 1"}
    assert "0.997" in {text.get_text() for text in ax.texts}
    with pytest.raises(dagmm.ParameterError, match=r"given=\{'o\[t-1\]': 'a'\}"):
        plot.transitions(model)


def test_a_diagram_of_rates_at_a_covariate():
    chain = dagmm.ContinuousTime(2, "day", allowed=[[0, 1], [0, 0]])
    model = dagmm.Model("P(s[t] | s[t-1]; ~ age[t-1])", {"s": chain, "age": dagmm.Input()})
    intercept = [[-np.inf, np.log(0.001)], [-np.inf, -np.inf]]
    model.params["s"] = {"intercept": intercept, "slope": [[[0], [np.log(2)]], [[0], [0]]]}
    (ax,) = plot.transitions(model, given={"age[t-1]": 2}).axes
    assert edges(ax) == {"0 -> 1"}
    assert "0.004" in {text.get_text() for text in ax.texts}


def test_a_crowded_diagram_numbers_its_likeliest_moves():
    model = zoo.standard(6, 2).randomize(0)
    table = model.params["P(s[t] | s[t-1])"]
    (ax,) = plot.transitions(model, threshold=0).axes
    likeliest = np.argwhere(table >= np.sort(table, axis=None)[-16])
    assert edges(ax) - edges(ax, FAINT) == {f"{i} -> {j}" for i, j in likeliest}
    assert (len(edges(ax)), len(ax.texts)) == (36, 6 + 16)


def test_a_series_is_coloured_by_the_decoded_states_of_its_own_sequence(fitted, data):
    points = plot.series(fitted, data, sequence=2, by="id").axes[0].collections[0]
    assert_array_equal(points.get_offsets()[:, 1], data["o"][1::2])
    states = [fitted.labels["s"].index(label) for label in fitted.decode(data, by="id")["s"][1::2]]
    assert_allclose(points.get_facecolors(), np.array(state_colours(2))[states])


def test_convergence_and_residuals(fitted, data):
    assert_array_equal(plot.convergence(fitted).axes[0].lines[0].get_ydata(), fitted.report.history)
    _, quantiles, lags = plot.residuals(fitted, data, by="id").axes
    values = fitted.residuals(data, by="id")["o"].ravel()
    assert_allclose(quantiles.lines[0].get_ydata(), np.sort(values))
    centred = values - values.mean()
    assert lags.patches[0].get_height() == pytest.approx(
        centred[2:] @ centred[:-2] / (centred @ centred)
    )


def test_names_and_labels_are_never_read_as_mathematics(fitted, data):
    formula = f"P(`{AWKWARD}`[t] | `{AWKWARD}`[t-1])"
    figures = [plot.rewrite(formula, formula), plot.transitions(fitted)]
    for figure in [*figures, plot.series(fitted, data, by="id")]:
        figure.savefig(image := io.BytesIO(), format="png", dpi=30)
        assert image.getvalue().startswith(b"\x89PNG")


def test_drawing_on_the_callers_axes():
    figure = Figure()
    assert plot.template(HMMSDO, ax=figure.add_subplot()) is figure
    with pytest.raises(dagmm.ParameterError, match="2 panels"):
        plot.rewrite(HMMSDO, HMMSDO, axes=figure.axes)
    with pytest.raises(dagmm.TooLarge, match="shorter"):
        plot.unrolled(HMMSDO, 10**9)


def test_notebook_display_shows_text_as_text():
    class Page(HTMLParser):
        def __init__(self, html):
            super().__init__()
            self.tags, self.texts = set(), []
            self.feed(html)

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)

        def handle_data(self, data):
            self.texts.append(data)

    formula = "P(`<b>`[t] | `<b>`[t-1]) P(o[t] | `<b>`[t])"
    model = dagmm.Model(formula, {"<b>": [AWKWARD, "b"], "o": 500})
    assert "is not set" in model._repr_html_()
    model.randomize(0).params["P(`<b>`[0])"] = [0.125, 0.875]
    page, plan = Page(model._repr_html_()), Page(model.compile()._repr_html_())
    assert "b" not in page.tags | plan.tags
    assert {AWKWARD, "0.875", formula} <= set(page.texts)
    assert len(page.texts) < 100
    assert "".join(plan.texts) == str(model.compile())


def test_thinning_a_long_series_keeps_its_spikes():
    model = dagmm.zoo.standard(1, dagmm.Gaussian())
    model.randomize(0).params["P(o[t] | s[t])"] = {"mean": [0], "cov": [1]}
    values = np.random.default_rng(0).normal(size=20_011)
    values[[5, 1001, 20_009]] = np.nan, 7, -7
    for draw in plot.series, plot.residuals:
        rows, drawn = draw(model, values).axes[0].lines[0].get_data()
        assert len(rows) < 15_000
        assert rows[np.abs(drawn) > 6].tolist() == [1001, 20_009]
