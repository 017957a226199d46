"""A quick share of the comparison with the real scheduler."""

import pytest

from tests.scheduling.differential.comparison import FILTERS, Comparison
from tests.scheduling.differential.judge import VERDICTS, judge

CLUSTERS = 4


@pytest.fixture(scope="module")
def judgements(control_plane, kubernetes_version):
    if kubernetes_version == "1.33":
        pytest.skip("the filters are those of 1.34, the first to count the host ports of sidecars")
    return [judge(control_plane, f"0.{number}") for number in range(CLUSTERS)]


def test_every_verdict_is_the_schedulers(judgements):
    comparison = Comparison(judgements)
    print(comparison)
    assert comparison.disagreements == []
    assert comparison.accepts + comparison.rejects == CLUSTERS * VERDICTS
    assert min(comparison.accepts, comparison.rejects) > CLUSTERS * VERDICTS / 10


@pytest.mark.parametrize("fault", ["accepts every node", "rejects every node"])
@pytest.mark.parametrize("name", FILTERS)
def test_a_broken_filter_is_caught(judgements, monkeypatch, name, fault):
    sound = FILTERS[name].admits

    def broken(snapshot, pod):
        if sound(snapshot, pod) is None:
            return None
        return snapshot.present.copy() if fault == "accepts every node" else snapshot.mask()

    monkeypatch.setattr(FILTERS[name], "admits", broken)
    monkeypatch.setattr(FILTERS[name], "why_not", lambda *_: "broken")
    assert any(Comparison([judgement]).disagreements for judgement in judgements)
