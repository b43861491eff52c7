"""Time the command on a large file: python -m tests.benchmarks.command [ROWS]"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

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


def seconds(folder, *arguments):
    """Return the better of two runs, so that the second finds its kernels compiled."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        command = [sys.executable, "-m", "dagmm", *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return min(times)


def main(rows=3_000_000):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tables(folder, int(rows))
        declared = ["--var", "s=3", "--var", "x=gaussian", "-o", "m.json"]
        print(f"{seconds(folder, '--help'):6.2f} s  --help")
        print(
            f"{seconds(folder, 'fit', FORMULA, 'clean.csv', '--by', 'id', *declared):6.2f} s  fit"
        )
        for command in (
            "score m.json clean.csv",
            "score m.json german.csv",
            "score m.json clean.parquet",
            "decode m.json clean.csv -o out.csv",
            "smooth m.json clean.csv -o out.csv",
        ):
            print(f"{seconds(folder, *command.split(), '--by', 'id'):6.2f} s  {command}")


if __name__ == "__main__":
    main(*sys.argv[1:])
