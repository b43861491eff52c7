"""What a model makes of some data."""

import numpy as np

from dagmm import Model
from dagmm.data import read
from tests.worked_example import HMM, W


def w(o=2, s=2):
    return Model(HMM, {"s": s, "o": o}, W)


def coded(model, data, **options):
    return read(model.definition.template, model.definition.families, data, **options)


def sequences(model, data, name="o", **options):
    dataset = coded(model, data, **options).dataset
    return [part.tolist() for part in np.split(dataset.columns[name], dataset.bounds[1:-1])]
