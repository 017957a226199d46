"""kubernetes-asyncio's loaders of credentials, without its generated models and APIs.

Its packages import all 800 of those, which takes 32 MiB, and we read raw JSON. So each package's own code is put off
until someone asks it for a name that it lacks.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

__all__ = ["Configuration", "KubeConfigLoader", "KubeConfigMerger", "incluster_config"]

# All that the loaders and Kopf import from the client package, and the module of each.
_ASKED_FOR = {
    "Configuration": "configuration",
    "ApiClient": "api_client",
    "V1ObjectMeta": "models.v1_object_meta",
    "V1OwnerReference": "models.v1_owner_reference",
}


def _import_without_running(name: str) -> Any:
    if name in sys.modules:
        return sys.modules[name]
    spec: Any = find_spec(name)
    package: Any = module_from_spec(spec)

    def run_after_all(attribute: str) -> Any:
        if attribute.startswith("_"):  # tools probe every module for such names
            raise AttributeError(attribute)
        del package.__getattr__
        spec.loader.exec_module(package)
        return getattr(package, attribute)

    package.__getattr__ = run_after_all
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)
    return package


_import_without_running("kubernetes_asyncio")
_client = _import_without_running("kubernetes_asyncio.client")
_import_without_running("kubernetes_asyncio.client.models")
import_module("kubernetes_asyncio.client.rest")
for _name, _module in _ASKED_FOR.items():
    setattr(_client, _name, getattr(import_module(f"kubernetes_asyncio.client.{_module}"), _name))

from kubernetes_asyncio.client import Configuration  # noqa: E402
from kubernetes_asyncio.config import incluster_config  # noqa: E402
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger  # noqa: E402
