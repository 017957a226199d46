"""Programs from conda-forge, installed once into the user's cache."""

import asyncio
import fcntl
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nodescaler.sandbox.errors import SandboxError


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nodescaler"


def install(*specs: str) -> Path:
    """The `bin` folder of an environment that holds these packages, such as `etcd` or `kubernetes-client=1.34`."""
    cache = cache_folder()
    prefix = cache / "programs" / re.sub(r"[^\w.+]+", "-", "+".join(sorted(specs)))
    installed = prefix / ".installed"
    if not installed.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with open(cache / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not installed.exists():
                # A thread of its own, because the caller may be inside an event loop.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, _download(specs, prefix, cache)).result()
                installed.touch()
    return prefix / "bin"


async def _download(specs: tuple[str, ...], prefix: Path, cache: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        raise SandboxError("the sandbox needs an extra: pip install 'nodescaler[sandbox]'") from error
    print(f"Installing {', '.join(specs)} into {cache} (once)...", file=sys.stderr, flush=True)
    try:
        gateway = rattler.Gateway(cache_dir=cache / "repodata")
        records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=sys.stderr.isatty())
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(f"cannot install {', '.join(specs)} from conda-forge: {error}") from error
