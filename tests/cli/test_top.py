from tests.cli.dumps import node, pod, reported
from tests.support.command import data, printed

LEAVING = node("n3", taints=[{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}])
CLUSTER = (
    reported(nodes=["n1", "n2", "n3"], target=5),
    *(node("n1"), node("n2"), LEAVING, node("other")),
    *(pod("web-1", "n1", cpu=4), pod("web-2", "n2", cpu=2), pod("web-3")),
)


def test_top_shows_groups_nodes_cost_and_work_in_flight(dump):
    lines = [" ".join(line.split()) for line in printed("top", dump(*CLUSTER)).splitlines()]
    assert lines[:2] == ["4 nodes, 2 pods, 1 pending, 5.00 per hour", "Operator: not running"]
    assert "a - 0 5 2 10 █████░░░░░ 50% ░░░░░░░░░░ 0% 5.00" in lines
    assert "n1 a ready 1 ██████████ 100% ░░░░░░░░░░ 0% 1.00" in lines
    assert {"a: 2 nodes arriving", "a: n3 leaving"} <= set(lines)


def test_a_group_that_cannot_be_read_is_not_shown_as_empty(dump):
    unread = {"type": "Ready", "status": "False", "reason": "Down", "message": "no answer", "lastTransitionTime": 0}
    cluster = dump(reported(spec={"maxSize": 7}, target=None, state="Down", conditions=[unread]))
    assert "a Down - - 0 7" in " ".join(printed("top", cluster).split())
    assert "Size:" not in printed("explain", "group/a", cluster)


def test_nodes_in_flight_come_first_and_then_the_emptiest(dump):
    assert [each["name"] for each in data("top", dump(*CLUSTER))["nodes"]] == ["n3", "n2", "n1", "other"]


def test_a_long_list_of_nodes_is_cut_unless_all_are_asked_for(dump):
    cluster = dump(*(node(f"n{number}") for number in range(25)))
    assert (printed("top", cluster).count("unmanaged"), printed("top", "--all", cluster).count("unmanaged")) == (20, 25)
