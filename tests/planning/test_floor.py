import pytest

from nodescaler.planning import floor as floors
from nodescaler.planning.kinds import by_kind
from nodescaler.planning.prices import size
from tests.support.objects import GPU, group, pod, replicas
from tests.support.scenes import Scene


def floor_of(*pods):
    situation = Scene(group("a", price=1), *pods).situation()
    by_shape = by_kind(situation.snapshot, situation.pending)
    return floors.floor(situation.snapshot, by_shape, list(situation.groups.values())), situation.pending


def test_pods_that_fit_no_group_add_nothing_and_are_worth_their_size():
    odd = [pod("huge", cpu=9), pod("gpu", requests={GPU: "1"}), pod("picky", nodeSelector={"no": "such"})]
    floor, pods = floor_of(replicas("web", 6), odd)
    assert floor.cost == pytest.approx(1.5)
    assert [floor.worth(each) for each in pods] == pytest.approx([0.25] * 6 + [size(each) for each in pods[6:]])


def test_the_floor_of_very_many_shapes_is_estimated_closely(monkeypatch):
    pods = [pod(f"p{n}", f"{500 + n}m") for n in range(600)]
    exact, _ = floor_of(pods)
    monkeypatch.setattr(floors, "_MOST_SHAPES", 400)
    monkeypatch.setattr(floors, "_SAMPLE", 300)
    estimate, pending = floor_of(pods)
    assert estimate.cost != exact.cost
    assert estimate.cost == pytest.approx(exact.cost, rel=0.03)
    assert sum(map(estimate.worth, pending)) == pytest.approx(exact.cost, rel=0.03)
