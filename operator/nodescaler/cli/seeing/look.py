"""Takes a picture from wherever the options point."""

import asyncio
from collections.abc import Sequence

from nodescaler.cli.seeing.from_dumps import read_dumps
from nodescaler.cli.seeing.picture import Picture


def look(dumps: Sequence[str], kubeconfig: str | None, context: str | None, with_admission: bool = False) -> Picture:
    if dumps:
        return read_dumps(dumps)
    from nodescaler.cli.seeing.from_cluster import read_cluster  # dumps need no Kubernetes client

    return asyncio.run(read_cluster(kubeconfig, context, with_admission))
