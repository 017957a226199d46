"""Child processes that cannot outlive their parent."""

import socket
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Self

Process = subprocess.Popen[bytes]

# Its standard input closes when the parent ends, however that happens.
WARDEN = 'read _; kill -s KILL -- "-$1"; rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }'


def free_ports(count: int) -> list[int]:
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


class ProcessGroup:
    """Processes and a private folder for their files. All go on `close`, or when this process dies, `kill -9` too."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="nodescaler-"))
        # The leader keeps the group's id taken, so that the warden can never hit a stranger.
        self._leader = subprocess.Popen(["cat"], stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
        self._warden = subprocess.Popen(
            ["sh", "-c", WARDEN, "warden", str(self._leader.pid), self.folder],
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            start_new_session=True,
        )
        self._members: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def spawn(self, name: str, *command: str | Path, env: Mapping[str, str] | None = None) -> Process:
        with open(self.log_file(name), "ab") as log:
            process = subprocess.Popen(
                command, stdin=DEVNULL, stdout=log, stderr=log, cwd=self.folder, env=env, process_group=self._leader.pid
            )
        self._members.append(process)
        return process

    def log_file(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def log_tail(self, name: str, lines: int = 20) -> str:
        return "\n".join(self.log_file(name).read_text(errors="replace").splitlines()[-lines:])

    def close(self) -> None:
        if self._warden.returncode is not None:
            return
        for process in reversed(self._members):
            process.kill()
            process.wait()
        self._warden.communicate()
        self._leader.communicate()
