from collections import Counter

import pytest

from tests.histories.running import run_histories

EVENTS = (
    "orders",
    "cancels",
    "repairs",
    "drains",
    "evictions",
    "replacements",
    "undone drains",
    "deletions",
    "crashes",
)


@pytest.mark.parametrize("seed", [1, 2])
def test_eventful_histories_break_no_promise_and_come_to_rest(seed):
    totals = Counter()
    run_histories(60, seed, totals)
    print(dict(totals))
    assert totals["histories"] >= 60
    assert [kind for kind in EVENTS if not totals[kind]] == []
