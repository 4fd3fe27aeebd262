"""How many threads are of use for reading and decoding files."""

import os

_MOST_THREADS = 4  # the codecs run side by side, but a quarter of a sample's time holds Python's lock


def usable_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS)
