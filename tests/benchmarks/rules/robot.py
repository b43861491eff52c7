"""The robot, against the forward and Viterbi algorithms over each cell's neighbours."""

import numpy as np
from numba import njit

from examples import robot
from examples.robot import ACTIONS, SLIP
from tests.benchmarks.timing import peak_megabytes, timed


@njit
def forward(leads_to, emit, actions, walls):
    cells = leads_to.shape[1]
    alpha, moved, total, score = np.empty(cells), np.full(cells, 1 / cells), 1.0, 0.0
    for t in range(len(walls)):
        if t:
            moved[:] = 0
            for turn, chance in (0, 1 - 2 * SLIP), (1, SLIP), (3, SLIP):
                targets = leads_to[(actions[t] + turn) % 4]
                weight = chance / total
                for cell in range(cells):
                    moved[targets[cell]] += weight * alpha[cell]
        total = 0.0
        for cell in range(cells):
            alpha[cell] = moved[cell] * emit[walls[t], cell]
            total += alpha[cell]
        score += np.log(total)
    return score


@njit
def viterbi(starts, origins, weights, emit, actions, walls):
    """Each action and cell has a list of the cells that lead there, with the moves' weights."""
    rows, cells = len(walls), emit.shape[1]
    delta, following = emit[walls[0]] - np.log(cells), np.empty(cells)
    came = np.empty((rows, cells), np.int32)
    for t in range(1, rows):
        first, seen = starts[actions[t]], emit[walls[t]]
        for cell in range(cells):
            best, origin = -np.inf, 0
            for move in range(first[cell], first[cell + 1]):
                if delta[origins[move]] + weights[move] > best:
                    best, origin = delta[origins[move]] + weights[move], origins[move]
            following[cell], came[t, cell] = best + seen[cell], origin
        delta, following = following, delta
    path = np.full(rows, delta.argmax())
    for t in range(rows - 1, 0, -1):
        path[t - 1] = came[t, path[t]]
    return delta.max(), path


def set_up(leads_to):
    """Print what it takes to declare the model and score a first few rows."""

    def call():
        robot.build(leads_to).log_likelihood({"action": ["east"] * 10, "walls": [0] * 10})

    costs = f"{timed(call)[1]:.2f} s, {peak_megabytes(call):.0f} MB"
    print(f"| Robot: set-up and 10 rows | {costs} | | | | |")


def tasks(size):
    leads_to = robot.neighbours(300).astype(np.int32)
    set_up(leads_to)
    model, cells = robot.build(leads_to), leads_to.shape[1]
    walk = robot.wander(model, round(500 * size))
    data = {name: walk[name].to_numpy() for name in ("action", "walls")}
    coded = np.array([list(ACTIONS).index(action) for action in data["action"]]), data["walls"]
    emit = model.params["walls"].T.copy()
    into = [model.params["cell"][a * cells : (a + 1) * cells].tocsc() for a in range(4)]
    starts = np.array([m.indptr + sum(x.nnz for x in into[:a]) for a, m in enumerate(into)])
    origins = np.concatenate([m.indices for m in into]).astype(np.int32)
    lists = starts.astype(np.int32), origins, np.log(np.concatenate([m.data for m in into]))
    log_emit, title = np.log(emit), f"Robot, {cells:,} cells, {len(walk)} steps"
    yield (
        f"{title}: likelihood",
        lambda: [model.log_likelihood(data)],
        lambda: [forward(leads_to, emit, *coded)],
    )
    yield (
        f"{title}: decode",
        lambda: [model.decode(data).log_prob],
        lambda: viterbi(*lists, log_emit, *coded)[:1],
    )
