"""How every benchmark takes a time and prints a table."""

from time import perf_counter

LEAST_SECONDS, MOST_SECONDS, LEAST_RUNS = 0.1, 0.6, 3


def best_time(call):
    """Return the result of a first call, which may compile, and the least time of the next ones."""
    result, times = call(), []
    while sum(times) < (MOST_SECONDS if len(times) < LEAST_RUNS else LEAST_SECONDS):
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return result, min(times)


def print_table(header, rows):
    """Print a Markdown table, a row at a time."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
