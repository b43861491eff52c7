"""A tour on the data that dagmm ships."""

from __future__ import annotations

from itertools import groupby
from textwrap import indent
from typing import Any

import click

import dagmm

_RATE = "P(rate[t] | regime[t], rate[t-1])"
_MOVES = {
    "plain": "P(regime[t] | regime[t-1])",
    "feedback": "P(regime[t] | regime[t-1], rate[t-1])",
}


@click.command()
def demo() -> None:
    """Fit models to two real series, then rewrite one and prove it unchanged."""
    _heading("1. When did the Nile's flow change?")
    _find_the_change()
    _heading("2. Do high US interest rates bring turbulent ones? Try one more parent.")
    model = _compare_variants()
    _heading("3. The plan that the compiler derived for the winner")
    _show(model.compile(observed=["rate"]))
    _heading("4. Is such feedback a new kind of model? Turn the edge around, for any symbols.")
    _reverse_the_feedback()
    click.echo("\nNext: dagmm fit --help")


def _find_the_change() -> None:
    nile = dagmm.datasets.nile()
    formula = "P(era[t] | era[t-1]) P(volume[t] | era[t])"
    model = dagmm.Model(formula, {"era": 2, "volume": dagmm.Gaussian()}).fit(nile)
    means, lines = model.params["volume"]["mean"], [formula]
    for era, rows in groupby(model.decode(nile).to_frame()["era"].items(), lambda row: row[1]):
        years = [year for year, _ in rows]
        lines.append(
            f"{years[0]} to {years[-1]}: {means[era] / 10:.0f} billion cubic metres a year"
        )
    _show("\n".join(lines))


def _compare_variants() -> dagmm.Model:
    variables: dict[str, Any] = {"regime": 2, "rate": dagmm.Gaussian()}
    candidates = {
        name: dagmm.Model(f"{moves} {_RATE}", variables, condition_on={"rate": 1})
        for name, moves in _MOVES.items()
    }
    best = dagmm.select(candidates, dagmm.datasets.fedfunds())
    assert best.report is not None
    ranked = best.report.candidates
    _show("\n".join(f"BIC {each.score:.1f}  {each.model.formula}" for each in ranked))
    best = best.sort_states("regime", ("rate", "cov"))
    for rate in 2, 10:
        chance = best.at("regime", {"rate": rate})[0, 1]
        click.echo(f"   At a rate of {rate}%, a calm quarter turns turbulent with P = {chance:.2f}")
    return best


def _reverse_the_feedback() -> None:
    model = dagmm.Model("P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t])", {"s": 2, "o": 3}).randomize(0)
    rewritten = model.reverse("o[t-1] -> s[t]")
    _show(rewritten.derivation)
    _show(dagmm.same_distribution(model, rewritten))


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _show(part: object) -> None:
    click.echo("\n" + indent(str(part), "   "))
