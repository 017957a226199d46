"""Prometheus's checker. conda-forge's Prometheus comes without it, so it is taken from the system's apt sources."""

import fcntl
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from nodescaler.sandbox.programs import cache_folder

# Package lists of our own need no root, no earlier update, and none of the system's hooks.
APT_CONFIG = """
Dir::State::Lists "{folder}/lists"; Dir::Cache "{folder}"; Acquire::Languages "none"; Acquire::Retries "3";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def promtool(*args, stdin=None):
    done = subprocess.run([shutil.which("promtool") or _cached(), *args], input=stdin, text=True, capture_output=True)
    return done.returncode, done.stdout + done.stderr


def _cached():
    if not shutil.which("apt-get"):
        pytest.skip("needs promtool on the PATH, or apt-get to fetch it")
    program = cache_folder() / "programs/promtool"
    program.parent.mkdir(parents=True, exist_ok=True)
    with open(cache_folder() / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            with tempfile.TemporaryDirectory(dir=program.parent) as folder:
                _unpack(Path(folder)).rename(program)
    return program


def _unpack(folder):
    def apt_get(*args):
        return subprocess.run(["apt-get", "-c", "apt.conf", *args], cwd=folder, text=True, capture_output=True)

    (folder / "lists").mkdir()
    (folder / "apt.conf").write_text(APT_CONFIG.format(folder=folder))
    update = apt_get("update")  # one source that fails need not be the one with the package
    # Later releases have split it from the server's package.
    if all(apt_get("download", package).returncode for package in ("promtool", "prometheus")):
        pytest.fail(f"apt-get cannot fetch promtool, so put it on the PATH:\n{update.stderr}")
    subprocess.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), folder / "files"], check=True)
    return folder / "files/usr/bin/promtool"
