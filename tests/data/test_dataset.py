"""Taking parts of a dataset."""

import numpy as np
import pytest

import dagmm
from dagmm.data import MISSING, Dataset

GAP = np.nan
DATA = Dataset(
    np.array([0, 2, 5]),
    {
        "o": np.array([MISSING, MISSING, 0, MISSING, 1]),
        "x": np.array([[GAP], [GAP], [1], [2], [3]]),
    },
    frozenset("ox"),
    {"s": np.arange(10.0).reshape(5, 2), "c": np.eye(2)},
    ["first", "second"],
    {"o": np.array([3])},
)


def test_repeated_sequences_keep_their_evidence_unseen_values_and_names():
    part = DATA.sequences(np.array([1, 0, 1]), np.array([3, 1, 2]))
    assert part.bounds.tolist() == [0, 3, 4, 6]
    assert part.columns["o"].tolist() == [0, MISSING, 1, MISSING, 0, MISSING]
    assert part.soft["s"][:, 0].tolist() == [4, 6, 8, 0, 4, 6]
    assert part.soft["c"].argmax(1).tolist() == [1, 0, 1]
    assert part.unseen["o"].tolist() == [1, 5]
    assert part.locate(5) == "sequence 'second', position t=1"


@pytest.mark.parametrize(("number", "columns", "gappy"), [(0, "x", "x"), (1, "ox", "o")])
def test_a_part_loses_a_column_of_gaps_unless_it_is_an_input(number, columns, gappy):
    template = dagmm.Model("P(o[t] | x[t])", {"o": 2, "x": dagmm.Input()}).definition.template
    part = DATA.sequences(np.array([number])).trimmed(template)
    assert (set(part.columns), part.gappy) == (set(columns), set(gappy))
