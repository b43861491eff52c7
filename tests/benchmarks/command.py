"""The command's time and memory on a large file: python -m tests.benchmarks.command [ROWS]"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.timing import duration, print_table, timed

FORMULA = "P(s[t] | s[t-1]) P(x[t] | s[t]) P(sky[t] | s[t])"


def write_tables(folder, rows):
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(rows) < 0.02) % 3
    table = pd.DataFrame(
        {
            "id": np.arange(rows) // 500,
            "x": (2.0 * states + rng.normal(size=rows)).round(4),
            "sky": pd.Categorical.from_codes(states + rng.integers(0, 2, rows), list("abcd")),
        }
    )
    table.to_csv(folder / "clean.csv", index=False)
    table.to_parquet(folder / "clean.parquet")
    text = (folder / "clean.csv").read_text()
    (folder / "german.csv").write_text("Title\n\n" + text.replace(",", ";").replace(".", ","))


def peak_of(folder, arguments):
    """Run the command, and return the most megabytes that it held."""
    command = [sys.executable, "-m", "dagmm", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1000


def rows(folder):
    declared = ["--var", "s=3", "--var", "x=gaussian", "-o", "m.json", "--by", "id"]
    commands = {"--help": ["--help"], "fit": ["fit", FORMULA, "clean.csv", *declared]}
    for command in (
        "score m.json clean.csv",
        "score m.json german.csv",
        "score m.json clean.parquet",
        "decode m.json clean.csv -o out.csv",
        "smooth m.json clean.csv -o out.csv",
    ):
        commands[command] = [*command.split(), "--by", "id"]
    for title, arguments in commands.items():
        # The second run finds its kernels compiled.
        peaks, times = zip(*(timed(peak_of, folder, arguments) for _ in range(2)), strict=True)
        yield title, duration(min(times)), f"{min(peaks):,.0f} MB"


def main(count=3_000_000):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with ProcessPoolExecutor(1) as apart:  # a child starts with its parent's peak
            apart.submit(write_tables, folder, int(count)).result()
        size = (folder / "clean.csv").stat().st_size / 1e6
        print_table([f"Command, on {size:,.0f} MB", "Time", "Memory"], rows(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
