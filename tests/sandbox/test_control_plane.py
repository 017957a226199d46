import re
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import aiohttp
import psutil
import pytest

from nodescaler.kube.client import ApiError, Client
from nodescaler.sandbox.control_plane import ControlPlane
from nodescaler.sandbox.errors import SandboxError
from tests.support.command import hear_ctrl_c
from tests.support.operator_process import NODESCALER
from tests.support.waiting import eventually


def alive(processes):
    found = []
    for process in processes:
        try:
            found += [process] if process.status() != psutil.STATUS_ZOMBIE else []
        except psutil.NoSuchProcess:
            continue
    return found


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
async def test_the_sandbox_serves_loopback_and_leaves_nothing_behind(ending, kubernetes_version):
    with subprocess.Popen(
        [NODESCALER, "sandbox", f"--kubernetes={kubernetes_version}"],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=hear_ctrl_c,
    ) as sandbox:
        try:
            kubeconfig = Path(
                next(found[1] for line in sandbox.stdout if (found := re.search("KUBECONFIG=(.*)", line)))
            )
            client = await Client.connect(str(kubeconfig))
            version = await client.get("/version")
            await client.close()
            children = psutil.Process(sandbox.pid).children()
            names = {child.name() for child in children}
            listening = {c.laddr.ip for child in children for c in child.net_connections() if c.status == "LISTEN"}
        finally:
            sandbox.send_signal(ending)

    assert version["gitVersion"].startswith(f"v{kubernetes_version}.")
    assert names >= {"etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager"}
    assert listening == {"127.0.0.1"}
    assert sandbox.returncode == (-ending if ending == signal.SIGKILL else 0)
    await eventually(lambda: not alive(children) and not kubeconfig.parent.exists())


@pytest.mark.api_only
async def test_a_stranger_is_turned_away(cluster, tmp_path):
    client = await Client.connect(str(cluster.write_kubeconfig(tmp_path / "config", {"token": "guess"})))
    with pytest.raises(ApiError, match="401"):
        await client.get("/version")
    await client.close()


@pytest.mark.api_only
async def test_etcd_answers_only_to_the_sandboxs_key(cluster):
    tls = ssl.create_default_context(cafile=cluster.certificate)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    async with aiohttp.ClientSession() as http:
        with pytest.raises(aiohttp.ClientError):
            await http.get(f"{cluster.etcd}/version", ssl=tls)
        tls.load_cert_chain(cluster.certificate, cluster.key)
        async with http.get(f"{cluster.etcd}/version", ssl=tls) as answer:
            assert "etcdserver" in await answer.json()


def test_a_program_that_cannot_start_is_reported_with_its_log(kubernetes_version):
    plane = ControlPlane(kubernetes_version, ["--no-such-flag"])
    with pytest.raises(SandboxError, match=r"(?s)kube-apiserver ended.*no-such-flag"), plane:
        pass
    assert not plane.folder.exists()


def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=re.escape("nodescaler[sandbox]")):
        ControlPlane()
