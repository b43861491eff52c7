"""Count the bytes that a fit on Dask moves: python -m tests.benchmarks.cluster

Every message is counted as its sender writes it, on the client, the scheduler and the workers.
"""

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from distributed.comm.tcp import TCP

import dagmm

PARTITIONS = 8
ITERATIONS = 10


def count_writes():
    write, TCP.bytes_written = TCP.write, 0

    async def counted(self, *args, **kwargs):
        size = await write(self, *args, **kwargs)
        TCP.bytes_written += size
        return size

    TCP.write = counted


def written():
    from distributed.comm.tcp import TCP

    return TCP.bytes_written


def partition(number, rows):
    """Made on a worker. Sequences of 999 rows straddle every boundary between partitions."""
    symbols = np.random.default_rng(number).integers(0, 20, rows)
    return pd.DataFrame({"id": (number * rows + np.arange(rows)) // 999, "o": symbols})


def measure(client, states, rows):
    totals = []

    def record(_=None):  # The client and the scheduler share this process.
        totals.append(written() + sum(client.run(written).values()))

    model = dagmm.zoo.standard(states, 20).randomize(0)
    table = dd.from_map(partition, range(PARTITIONS), rows=rows // PARTITIONS)
    record()
    model.fit(table, by="id", client=client, max_iter=ITERATIONS + 1, tol=0, progress=record)
    first, each = totals[1] - totals[0], np.median(np.diff(totals[1:]))
    parameters = sum(table.nbytes for table in model.params.values())
    sizes = (f"{size / 1000:,.0f} kB" for size in (16 * rows, first, each))
    print(f"| {states} | {parameters / 1000:.1f} kB | {rows:,} | {' | '.join(sizes)} |")


def main():
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=quiet
        ) as cluster,
        Client(cluster) as client,
    ):
        count_writes()
        client.run(count_writes)
        print(
            "| States | Parameters | Rows | Table | Set-up and first iteration | Each later one |"
        )
        for states, rows in (4, 80_000), (4, 8_000_000), (64, 80_000):
            measure(client, states, rows)


if __name__ == "__main__":
    main()
