"""Each model of the zoo through arrays, a DataFrame and the command, at two sizes.

    python -m tests.benchmarks.interfaces [PATTERN], where PATTERN picks rows such as "arma fit"

A cell is the nanoseconds a row on 10,000 rows, then on 100,000. Sequences have 100 rows, and a fit
takes three iterations. The command runs in this process, from a CSV file to a file, so that the
0.5 s of starting Python hides nothing.
"""

import re
import sys
import tempfile
from contextlib import chdir

import numpy as np
from click.testing import CliRunner

from dagmm.cli import main
from tests import zoo_cases
from tests.benchmarks.timing import best_time, print_table

LENGTH, SIZES = 100, (10_000, 100_000)
COMMANDS = {
    "score": [],
    "smooth": ["-o", "out.csv"],
    "decode": ["-o", "out.csv"],
    "fit": ["-o", "out.json", "--max-iter", "3"],
}


def command(*words):
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0, result.output


def nanoseconds(name, task, rows):
    """Return the times through arrays, a DataFrame and the command."""
    model, table = zoo_cases.drawn(name, LENGTH, rows // LENGTH)
    needs = zoo_cases.CASES[name].needs
    model.save("model.json")
    table.to_csv("data.csv", index=False)
    ask = {
        "score": model.log_likelihood,
        "fit": lambda data, **options: model.copy().fit(data, max_iter=3, **options),
    }.get(task) or getattr(model, task)
    arrays, lengths = {c: table[c].to_numpy() for c in table}, np.full(rows // LENGTH, LENGTH)
    words = [task, "model.json", "data.csv", "--by", "sequence", *COMMANDS[task]]

    def from_table():
        found = ask(table, by="sequence", **needs)
        return found.to_frame() if task in ("smooth", "decode") else found

    calls = (
        lambda: ask(arrays, lengths=lengths, **needs),
        from_table,
        lambda: command(*words, *["--approximate", "collapse"] * len(needs)),
    )
    return [best_time(call, 0, 0.1, 0.03)[1] / rows * 1e9 for call in calls]


def rows(pattern):
    for name in zoo_cases.CASES:
        for task in COMMANDS:
            if re.search(pattern, f"{name} {task}"):
                times = np.transpose([nanoseconds(name, task, size) for size in SIZES])
                yield name, task, *(f"{small:,.0f}; {large:,.0f}" for small, large in times)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        header = ["Model", "Task", "Arrays", "DataFrame", "Command"]
        print_table(header, rows("".join(sys.argv[1:])))
