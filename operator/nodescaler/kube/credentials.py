"""Where the API server is and how to prove who we are, kept current as tokens and certificates rotate."""

import asyncio
import os
import ssl
import urllib.request
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

from yarl import URL

from nodescaler.kube.errors import BadCredentials
from nodescaler.kube.loaders import Configuration, KubeConfigLoader, KubeConfigMerger, incluster_config

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
REFRESH_SECONDS = 60.0
PLUGIN_SECONDS = 30.0
PATIENCE_SECONDS = 1.0
# Each of these makes the reader of a kubeconfig run a program or read a local file.
NOT_INLINE = {"exec", "auth-provider", "tokenFile", "client-certificate", "client-key", "certificate-authority"}


@dataclass(frozen=True, slots=True)
class Access:
    """All that one request needs to reach the API server."""

    server: str
    authorization: str | None
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None


class Credentials:
    def __init__(
        self, source: str, new_loader: Callable[[], KubeConfigLoader], namespace: str, files: Sequence[Path] = ()
    ) -> None:
        self.namespace = namespace
        self._source = source
        self._new_loader = new_loader
        self._files = files
        self._loaded_files: list[int] = []
        self._server: str | None = None
        self._loader: KubeConfigLoader | None = None
        self._access: Access | None = None
        self._reload_at = 0.0
        self._loading: asyncio.Task[None] | None = None
        self._failure = "the API server rejected it"

    @classmethod
    def discover(cls, kubeconfig: str | None, context: str | None) -> Self:
        """The given file, else KUBECONFIG, else the pod's service account, else ~/.kube/config."""
        paths = kubeconfig or os.environ.get("KUBECONFIG")
        # The pod's namespace counts only here: the cluster that a kubeconfig names need not have it.
        pod_namespace = SERVICE_ACCOUNT / "namespace"
        if not paths and not context and pod_namespace.is_file() and (config := _service_account_config()):
            return cls(
                "the pod's service account", partial(KubeConfigLoader, config), pod_namespace.read_text().strip()
            )
        paths = paths or "~/.kube/config"
        files = [file for path in paths.split(os.pathsep) if (file := Path(path).expanduser()).is_file()]
        if not files:
            raise BadCredentials(f"no kubeconfig at {paths}: pass --kubeconfig or set KUBECONFIG")
        source = f"the kubeconfig {paths}"
        # The context is pinned, so that `kubectl config use-context` cannot move a running operator.
        name, namespace = _context_of(source, partial(_file_loader, paths, context))
        return cls(source, partial(_file_loader, paths, name), namespace, files)

    @classmethod
    def inline(cls, config: dict[str, Any]) -> Self:
        """A kubeconfig that someone else wrote: it may neither run a program nor read our files."""
        new_loader = partial(_inline_loader, config)
        return cls("the kubeconfig", new_loader, _context_of("the kubeconfig", new_loader)[1])

    async def current(self) -> Access:
        """While a reload fails or is slow, the credentials in hand serve on until the server rejects them."""
        loop = asyncio.get_running_loop()
        if self._loading is None and (self._access is None or loop.time() >= self._reload_at):
            self._loading = asyncio.create_task(self._reload())
            await asyncio.wait([self._loading], timeout=PATIENCE_SECONDS)
        if self._access is None and self._loading:
            await asyncio.wait([self._loading])
        if self._access is None:
            raise BadCredentials(f"cannot use {self._source}: {self._failure}")
        return self._access

    def reject(self, access: Access) -> None:
        """The server refused these credentials: the next request starts again from their source."""
        if access is self._access:
            self._access = self._loader = None

    async def _reload(self) -> None:
        config = Configuration(host="(unset)")
        try:
            # A kept loader rereads a token file, and reruns an exec plugin only when its token nears expiry.
            modified = [file.stat().st_mtime_ns for file in self._files]
            if self._loader is None or modified != self._loaded_files:
                self._loader, self._loaded_files = self._new_loader(), modified
            async with asyncio.timeout(PLUGIN_SECONDS):
                await self._loader.load_and_set(config)
            if self._server not in (None, config.host):
                raise ValueError(f"it now names another server, {config.host}: restart to move there")
            self._access, self._server = _access_of(config), config.host
        except Exception as error:  # the loader lets through whatever a malformed file makes it raise
            self._failure = str(error) or type(error).__name__
        finally:
            self._reload_at = asyncio.get_running_loop().time() + REFRESH_SECONDS
            self._loading = None


def _context_of(source: str, new_loader: Callable[[], KubeConfigLoader]) -> tuple[str, str]:
    """The name and the namespace of the context in use."""
    try:
        context: Any = new_loader().current_context
        return context["name"], context["context"].get("namespace") or "default"
    except Exception as error:
        raise BadCredentials(f"cannot use {source}: {error}") from error


def _file_loader(paths: str, context: str | None) -> KubeConfigLoader:
    try:
        merged = KubeConfigMerger(paths)
    except TypeError as error:
        raise ValueError("it is not a kubeconfig") from error
    return KubeConfigLoader(merged.config, context, config_base_path=None)


def _inline_loader(config: dict[str, Any]) -> KubeConfigLoader:
    for kind in ("user", "cluster"):
        for entry in config.get(f"{kind}s") or ():
            if refused := sorted(NOT_INLINE.intersection(entry.get(kind) or ())):
                raise ValueError(f"it sets {', '.join(refused)}, and only inline data is allowed")
    return KubeConfigLoader(config)


def _service_account_config() -> dict[str, Any] | None:
    """The pod's service account, spelled as a kubeconfig so that one loader serves both."""
    host = os.environ.get(incluster_config.SERVICE_HOST_ENV_NAME)
    if not host:
        return None
    server = URL.build(scheme="https", host=host, port=int(os.environ.get(incluster_config.SERVICE_PORT_ENV_NAME, 443)))
    cluster = {"server": str(server), "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}
    return {
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
        "clusters": [{"name": "pod", "cluster": cluster}],
        "users": [{"name": "pod", "user": {"tokenFile": str(SERVICE_ACCOUNT / "token")}}],
    }


def _access_of(config: Any) -> Access:
    if not config.host.startswith(("https://", "http://")):
        raise ValueError(f"its server, {config.host}, is not an http or https URL")
    files = (config.ssl_ca_cert, config.cert_file, config.key_file)
    changed = tuple(os.stat(file).st_mtime_ns for file in files if file)
    token = config.api_key.get("BearerToken")
    proxy = config.proxy or _proxy_from_environment(URL(config.host))
    return Access(
        config.host, token and token.strip(), _tls(*files, config.verify_ssl, changed), config.tls_server_name, proxy
    )


def _proxy_from_environment(server: URL) -> str | None:
    if server.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(server.host or ""):
        return None
    return urllib.request.getproxies().get(server.scheme)


@lru_cache(maxsize=32)
def _tls(ca: str | None, cert: str | None, key: str | None, verify: bool, _changed: tuple[int, ...]) -> ssl.SSLContext:
    """Cached until a file changes: open connections are reused only under the same context."""
    context = ssl.create_default_context(cafile=ca)
    # Python 3.13 turns this on, and it rejects the CAs of older EKS clusters. Chain and host name are still checked.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cert:
        context.load_cert_chain(cert, key)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
