"""A real etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback."""

import base64
import http.client
import json
import secrets
import ssl
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

from nodescaler.sandbox.certificates import write_certificate, write_key
from nodescaler.sandbox.errors import SandboxError
from nodescaler.sandbox.processes import Process, ProcessGroup, free_ports
from nodescaler.sandbox.programs import install

DEFAULT_VERSION = "1.34"
START_SECONDS = 120.0


class ControlPlane:
    """Entering it runs etcd and the API server. The scheduler and the controllers start on request."""

    def __init__(self, version: str = DEFAULT_VERSION, api_flags: Sequence[str] = ()) -> None:
        self.bin = install(f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd")
        self.processes = ProcessGroup()
        self.folder = self.processes.folder
        self.port, etcd_port, self._peer_port = free_ports(3)
        self.server = f"https://127.0.0.1:{self.port}"
        self.etcd = f"https://127.0.0.1:{etcd_port}"
        self.token = secrets.token_hex(16)
        self.certificate = self.folder / "server.crt"
        self.key = self.folder / "server.key"
        self.running: dict[str, Process] = {}
        self._api_flags = api_flags
        write_certificate(self.certificate, write_key(self.key))
        write_key(self.folder / "accounts.key")
        (self.folder / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        self.kubeconfig = self.write_kubeconfig(self.folder / "kubeconfig", {"token": self.token})

    def __enter__(self) -> Self:
        try:
            self._start_etcd()
            self.start_api_server()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.processes.close()

    def write_kubeconfig(
        self, path: Path, user: dict[str, object], namespace: str = "default", server: str | None = None
    ) -> Path:
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        cluster = {"server": server or self.server, "certificate-authority-data": authority}
        context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": user}],
            "contexts": [{"name": "sandbox", "context": context}],
        }
        path.write_text(json.dumps(config))
        return path

    def start_api_server(self) -> None:
        """Returns once it is ready. After a `stop`, it comes back at the same address with the same data."""
        self._start(
            "kube-apiserver",
            f"--etcd-servers={self.etcd}",
            f"--etcd-cafile={self.certificate}",
            f"--etcd-certfile={self.certificate}",
            f"--etcd-keyfile={self.key}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--anonymous-auth=false",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            # No container runs here, so a pod need not wait for an account to mount.
            "--disable-admission-plugins=ServiceAccount",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--allow-privileged",
            *self._api_flags,
        )
        self._wait_until_ready()

    def start_scheduler(self, *flags: str) -> None:
        self._start("kube-scheduler", *self._component_flags(), *flags)

    def start_controllers(self, controllers: Sequence[str] = ("*",), *flags: str) -> None:
        self._start(
            "kube-controller-manager", *self._component_flags(), f"--controllers={','.join(controllers)}", *flags
        )

    def stop(self, program: str) -> None:
        """Kills one program, such as `kube-apiserver`, if it runs."""
        if process := self.running.pop(program, None):
            process.kill()
            process.wait()

    def check(self) -> None:
        """Raises if a program has ended by itself."""
        for program, process in self.running.items():
            if process.poll() is not None:
                raise SandboxError(f"{program} ended with {process.returncode}:\n{self.processes.log_tail(program)}")

    def _start(self, program: str, *flags: str) -> None:
        self.stop(program)
        self.running[program] = self.processes.spawn(program, self.bin / program, *flags)

    def _start_etcd(self) -> None:
        """Any user of this machine can reach loopback, so both of its ports demand our key."""
        peer = f"https://127.0.0.1:{self._peer_port}"
        tls = (f"cert-file={self.certificate}", f"key-file={self.key}", f"trusted-ca-file={self.certificate}")
        self._start(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--quota-backend-bytes=8000000000",
            f"--listen-client-urls={self.etcd}",
            f"--advertise-client-urls={self.etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            *(f"--{side}{flag}" for side in ("", "peer-") for flag in (*tls, "client-cert-auth")),
        )

    def _component_flags(self) -> list[str]:
        rate = ["--kube-api-qps=500", "--kube-api-burst=1000"]
        return [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0", *rate]

    def _wait_until_ready(self) -> None:
        tls = ssl.create_default_context(cafile=self.certificate)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        deadline = time.monotonic() + START_SECONDS
        while not (self._serves("/readyz", tls) and self._serves("/api/v1/namespaces/default", tls)):
            self.check()
            if time.monotonic() > deadline:
                raise SandboxError(f"the API server did not come up:\n{self.processes.log_tail('kube-apiserver')}")
            time.sleep(0.1)

    def _serves(self, path: str, tls: ssl.SSLContext) -> bool:
        with closing(http.client.HTTPSConnection("127.0.0.1", self.port, timeout=10, context=tls)) as connection:
            try:
                connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
                return connection.getresponse().status == 200
            except (OSError, http.client.HTTPException):
                return False
