"""The commands against a real API server."""

import asyncio
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nodescaler.sandbox.processes import free_ports
from tests.cli.dumps import group, node, pod, workload
from tests.support.command import data, hear_ctrl_c, printed, refusal
from tests.support.objects import HOST, policy, spread
from tests.support.operator_process import NODESCALER
from tests.support.pages import ROOT
from tests.support.waiting import eventually

pytestmark = pytest.mark.api_only
READ_ALL = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]


@pytest.fixture
def live(cluster, monkeypatch):
    cluster.apply(policy(), group(), node("n1", labels={"pool": "a"}), pod("huge", cpu=9, owned=False))
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    return cluster


def test_a_reader_gets_the_same_plan_from_the_cluster_as_from_its_dump(live, given, tmp_path):
    reader = tmp_path / "reader"
    live.write_kubeconfig(reader, {"token": live.account_token("reader", READ_ALL)})
    manifests = given(workload(replicas=12))
    plans = [data("plan", "--kubeconfig", reader, manifests)]
    for form in ("yaml", "json"):
        dumped = live.kubectl("get", "nodes,pods,nodegroups,autoscalerpolicies", "-A", "-o", form)
        plans.append(data("plan", "--from=-", manifests, stdin=dumped))
    assert len({json.dumps([plan[key] for key in ("add", "unschedulable", "before", "after")]) for plan in plans}) == 1
    assert (plans[0]["before"]["nodes"], plans[0]["after"]["nodes"]) == (1, 3)


def test_a_running_workload_is_known_by_its_manifest(live, given):
    """The pods are the real controllers', with all that the API server adds."""
    pods = {"topologySpreadConstraints": spread("web", HOST, matchLabelKeys=["pod-template-hash"])}
    manifests = workload(replicas=2, pods=pods), workload("StatefulSet", "db"), workload("DaemonSet", "logs", cpu="1m")
    live.start_controllers(["deployment", "replicaset", "statefulset", "daemonset"])
    live.kubectl("patch", "node", "n1", "--patch", '{"spec": {"taints": null}}')
    live.apply(*manifests)
    try:
        asyncio.run(eventually(lambda: len(live.kubectl("get", "pods", "-o", "name").split()) == 5))
    finally:
        live.stop("kube-controller-manager")  # the next test must get the full set of controllers
    changes = data("plan", given(*manifests))["workloads"]
    assert [(each["podsBefore"], each["podsAfter"], each["restarted"]) for each in changes] == [
        (2, 2, False),
        (1, 1, False),
        (1, 1, False),
    ]


def test_explain_says_that_no_operator_runs(live):
    found = data("explain", "pod/huge")
    assert found["groups"][0]["reason"] == "NodeResourcesFit"
    assert "no operator is running, so nothing acts on this" in found["assumed"]


def test_what_keeps_a_command_from_the_cluster_is_named(live, tmp_path):
    config = tmp_path / "config"
    live.write_kubeconfig(config, {"token": live.account_token("nobody")})
    assert "missing permission" in refusal("top", "--kubeconfig", config)
    assert "missing permission" in refusal("top", "--watch", "--kubeconfig", config)
    live.write_kubeconfig(config, {"token": "wrong"})
    assert "rejected your credentials" in refusal("plan", "--kubeconfig", config)
    live.write_kubeconfig(config, {"token": "any"}, server=f"https://127.0.0.1:{free_ports(1)[0]}")
    assert "cannot reach the cluster at https://127.0.0.1:" in refusal("explain", "pod/a", "--kubeconfig", config)
    assert "elsewhere" in refusal("top", "--context", "elsewhere")
    assert "no kubeconfig at" in refusal("plan", "--kubeconfig", tmp_path / "none")


def test_a_cluster_without_our_kinds_can_still_be_planned(live, given):
    live.kubectl("delete", "-f", ROOT / "crds")
    plan = data("plan", given(group(cpu=16, labels={"size": "large"}) | {"metadata": {"name": "large"}}))
    assert plan["add"][0]["group"] == "large"
    assert "nodescaler is not installed in this cluster" in plan["assumed"][0]
    assert "nodescaler is not installed in this cluster" in printed("top")


@pytest.mark.parametrize("open_output", [os.pipe, pty.openpty], ids=["pipe", "terminal"])
def test_watch_follows_the_cluster_until_it_is_interrupted(live, open_output):
    ours, theirs = open_output()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"}
    with (
        subprocess.Popen(
            [NODESCALER, "top", "--watch"], stdout=theirs, env=environment, preexec_fn=hear_ctrl_c
        ) as watch,
        open(ours) as screen,
    ):
        os.close(theirs)
        try:
            assert any("1 node," in line for line in screen)
            live.apply(node("n2"), group("later"))
            assert any("2 nodes," in line for line in screen)
            assert any("later" in line for line in screen)
        finally:
            watch.send_signal(signal.SIGINT)
        assert watch.wait(60) == 0


def test_kubectl_runs_and_completes_the_plugin(live, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    def kubectl(*words):
        return subprocess.check_output([live.bin / "kubectl", *words], text=True, stderr=subprocess.DEVNULL)

    assert "pod default/huge: Unschedulable" in kubectl("nodescaler", "explain", "pod/huge")
    assert kubectl("__complete", "nodescaler", "explain", "pod/h").split() == ["pod/huge", ":4"]
