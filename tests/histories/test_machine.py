from collections import Counter

from tests.histories.running import run_histories

EVENTS = "orders, cancels, repairs, drains, evictions, replacements, undone drains, deletions, crashes"


def test_eventful_histories_break_no_promise_and_come_to_rest():
    totals = Counter()
    run_histories(200, 1, totals)
    print(dict(totals))
    assert totals["histories"] == 200
    assert [kind for kind in EVENTS.split(", ") if not totals[kind]] == []
