"""Each command as a new process, from its start to its end. Those that read a cluster get a dump of one."""

import os
import resource
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from msgspec import json

from nodescaler.cluster import membership
from tests.benchmarks.clusters import Generated
from tests.benchmarks.stopwatch import expect
from tests.support import objects
from tests.support.operator_process import NODESCALER

ALONE = (
    "--help",
    "crds",
    "completion bash",
    "import --region eu-west-1 -- --cloud-provider=aws --nodes=1:10:workers",
)
READING = ("explain pod/lone", "explain node/t0a-0", "explain nodegroup/t0a", "top", "plan")
NODES = 1000


def measure(nodes=NODES, commands=ALONE + READING, seed=1):
    """Seconds by command."""
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder, "cluster.json")
        _write_dump(dump, Generated("plain", nodes, seed))
        return {each: _run(*each.split(), *(("--from", dump) if each in READING else ())) for each in commands}


def _write_dump(path, generated):
    items = [*generated.objects(), objects.policy(), generated.lone_pod()]
    for each in items:
        each["metadata"].pop("managedFields", None)  # as kubectl does
    members = defaultdict(list)
    for name in (each["metadata"]["name"] for each in items if each["kind"] == "Node"):
        members[name.rpartition("-")[0]].append(name)
    for group in generated.groups:
        own = members[group["metadata"]["name"]]
        items.append(group | {"status": {"target": len(own), "members": membership.digest(own)}})
    path.write_bytes(json.encode({"apiVersion": "v1", "kind": "List", "items": items}))


def _run(*words):
    before = _children_seconds()
    done = subprocess.run([NODESCALER, *words], capture_output=True, env=os.environ | {"KUBECONFIG": os.devnull})
    expect(done.returncode == 0 and done.stdout, f"an answer from {words}, and got {done.stderr!r}")
    return _children_seconds() - before


def _children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
