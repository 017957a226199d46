"""Pods by `namespace/name`, without keeping that text for each of them."""

from collections.abc import Iterator, Mapping, ValuesView
from itertools import chain
from typing import Any

from nodescaler.cluster.pod import Pod


class PodTable(Mapping[str, Pod]):
    def __init__(self) -> None:
        self._namespaces: dict[str, dict[str, Pod]] = {}

    def __getitem__(self, key: str) -> Pod:
        namespace, _, name = key.rpartition("/")
        return self._namespaces[namespace][name]

    def get(self, key: str, default: Any = None) -> Any:
        namespace, _, name = key.rpartition("/")
        return self._namespaces[namespace].get(name, default) if namespace in self._namespaces else default

    def __iter__(self) -> Iterator[str]:
        return (f"{space}/{name}" if space else name for space, pods in self._namespaces.items() for name in pods)

    def __len__(self) -> int:
        return sum(map(len, self._namespaces.values()))

    def values(self) -> ValuesView[Pod]:
        return _Pods(self)

    def put(self, key: str, pod: Pod | None) -> None:
        namespace, _, name = key.rpartition("/")
        pods = self._namespaces.setdefault(namespace, {})
        pods.pop(name, None)  # or the dict would keep the old record's copy of the name
        if pod is not None:
            pods[pod.name if pod.name == name else name] = pod
        elif not pods:
            del self._namespaces[namespace]


class _Pods(ValuesView[Pod]):
    _mapping: PodTable

    def __iter__(self) -> Iterator[Pod]:
        return chain.from_iterable(pods.values() for pods in self._mapping._namespaces.values())
