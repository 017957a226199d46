"""Times are the CPU time of this process, which a busy machine distorts far less than the clock."""

from statistics import median
from time import process_time


def timed(work):
    """The seconds that it took, and its result."""
    began = process_time()
    result = work()
    return process_time() - began, result


def typical(work, times=5):
    return median(timed(work)[0] for _ in range(times))


def expect(holds, what):
    """A step that did not do its work has no time worth reporting."""
    if not holds:
        raise RuntimeError(f"the benchmark expected {what}")
