"""How every benchmark takes a time and prints a table."""

from time import perf_counter

LEAST_SECONDS, MOST_SECONDS, LEAST_RUNS = 0.1, 0.6, 3


def best_time(call, warm_up=0, most_seconds=MOST_SECONDS):
    """Return the result of a first call, which may compile, and the least time of later ones."""
    start, result, times = perf_counter(), call(), []
    while perf_counter() - start < warm_up:
        call()
    while sum(times) < (most_seconds if len(times) < LEAST_RUNS else LEAST_SECONDS):
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return result, min(times)


def print_table(header, rows):
    """Print a Markdown table, a row at a time."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def compared(title, seconds, peer, peer_seconds):
    """Return a table's row."""
    ratio = peer_seconds / seconds
    return title, duration(seconds), peer, duration(peer_seconds), f"{ratio:,.{2 * (ratio < 10)}f}x"
