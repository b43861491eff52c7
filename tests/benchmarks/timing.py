"""How every benchmark takes a time and prints a table."""

import tracemalloc
from time import perf_counter

LEAST_SECONDS, MOST_SECONDS, LEAST_RUNS = 0.1, 0.6, 3
LONG_SECONDS = 15  # compiling is a small part of a call this long, so it is not repeated
ROUNDS, TURN_SECONDS = 4, 0.04
CONTENDING = 1.5  # times the fastest peer's first time; a slower one cannot catch up


def timed(call, *arguments, **options):
    """Return a call's result and its seconds. No benchmark reads the clock but through this."""
    start = perf_counter()
    return call(*arguments, **options), perf_counter() - start


def best_time(call, warm_up=0, most_seconds=MOST_SECONDS, least_seconds=LEAST_SECONDS):
    """Return the result of a first call, which may compile, and the least time of later ones."""
    (result, spent), times = timed(call), []
    while spent < warm_up:
        spent += timed(call)[1]
    while sum(times) < (most_seconds if len(times) < LEAST_RUNS else least_seconds):
        times.append(timed(call)[1])
    return result, min(times)


def first_and_best(call, most_seconds=MOST_SECONDS):
    """Return a first call's result and seconds, and the least seconds of any call."""
    result, first = timed(call)
    return result, first, first if first > LONG_SECONDS else best_time(call, 0, most_seconds)[1]


def peak_megabytes(call):
    """Return the most memory that Python and NumPy hold for a call."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def race(own, peers, sizes=None):
    """Return the least time of a call, and of each of some others by name, over its size if given.

    They take turns, since a shared machine's speed drifts by half within seconds.
    """

    def turn(call, size=1):
        return best_time(call, 0, TURN_SECONDS, TURN_SECONDS)[1] / size

    sizes, ours = sizes or dict.fromkeys(peers, 1), []
    theirs = {name: turn(call, sizes[name]) for name, call in peers.items()}
    close = [name for name in peers if theirs[name] <= CONTENDING * min(theirs.values())]
    for _ in range(ROUNDS):
        ours.append(turn(own))
        for name in close:
            theirs[name] = min(theirs[name], turn(peers[name], sizes[name]))
    return min(ours), theirs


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
