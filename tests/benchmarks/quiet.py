"""The running operator on a real control plane, once it has nothing left to do."""

import asyncio
import json
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from nodescaler.kube.client import Client
from nodescaler.sandbox.processes import ProcessGroup
from tests.benchmarks.clusters import groups
from tests.benchmarks.stopwatch import expect
from tests.support.looking import bound
from tests.support.objects import deployment, policy
from tests.support.operator_process import OperatorProcess
from tests.support.shared_plane import SharedPlane
from tests.support.waiting import eventually

SECONDS = 65  # enough for one heartbeat, and for every watch to be renewed
GROUPS, PODS = 36, 30
_SETTLING_SECONDS = 10
_WRITES = {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}
_AUDIT = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [_WRITES]}


class Quiet(NamedTuple):
    cores: float
    resident_bytes: int
    writes: Counter
    """By resource, as the API server's audit log has them."""
    seconds: float


def measure(seconds=SECONDS):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (rules := folder / "audit.json").write_text(json.dumps(_AUDIT))
        flags = (f"--audit-policy-file={rules}", f"--audit-log-path={folder / 'audit.log'}")
        plane = stack.enter_context(SharedPlane(api_flags=flags))
        plane.reset(api_only=False)
        plane.apply(policy(), *groups(GROUPS, random.Random(1)), deployment("web", PODS))
        processes = stack.enter_context(ProcessGroup())
        operator = OperatorProcess(processes, "operator", plane.kubeconfig, ["--allow-simulated"], {})
        asyncio.run(_until_served(plane))
        time.sleep(_SETTLING_SECONDS)
        with (folder / "audit.log").open() as log:
            return _watch(psutil.Process(operator.process.pid), log, seconds)


async def _until_served(plane):
    client = await Client.connect(str(plane.kubeconfig))
    try:
        await eventually(lambda: bound(client, "web", PODS))
    finally:
        await client.close()


def _watch(process, log, seconds):
    log.readlines()
    before = sum(process.cpu_times()[:2])
    time.sleep(seconds)
    cores = (sum(process.cpu_times()[:2]) - before) / seconds
    entries = (json.loads(line) for line in log.readlines() if line.endswith("\n"))
    writes = Counter(_resource(each["objectRef"]) for each in entries if each.get("userAgent") == "nodescaler")
    expect(writes["leases"], "the operator to renew its Lease")
    return Quiet(cores, process.memory_info().rss, writes, seconds)


def _resource(written):
    return "/".join(written[part] for part in ("resource", "subresource") if part in written)
