"""Every family that dagmm offers is known to model files and to the command."""

import pytest

import dagmm
from dagmm.cli.models import open_model

OFFERED = [
    kind
    for kind in (getattr(dagmm, name) for name in dagmm.__all__ if name[0].isupper())
    if isinstance(kind, type) and issubclass(kind, dagmm.Family)
    if kind not in (dagmm.Family, dagmm.ExponentialFamily)
]


@pytest.mark.parametrize("kind", OFFERED)
def test_a_family_can_be_named_in_a_command_and_saved(kind, tmp_path):
    options = ":components=2" if kind is dagmm.GaussianMixture else ""
    formula = "P(y[t] | x[t])" if kind is dagmm.Input else "P(x[t])"
    open_model(formula, [f"x={kind.__name__}{options}"]).save(tmp_path / "model.json")
    assert type(dagmm.load(tmp_path / "model.json").definition.families["x"]) is kind
