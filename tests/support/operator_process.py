"""`nodescaler run` as a process."""

import os
import signal
import sys
from pathlib import Path

import aiohttp

from nodescaler.sandbox.processes import free_ports
from tests.support.waiting import eventually

NODESCALER = Path(sys.executable).with_name("nodescaler")


class OperatorProcess:
    def __init__(self, processes, name, kubeconfig, flags, env):
        self.address = f"127.0.0.1:{free_ports(1)[0]}"
        self._log_file = processes.log_file(name)
        command = (NODESCALER, "run", f"--kubeconfig={kubeconfig}", f"--listen={self.address}", *flags)
        self.process = processes.spawn(name, *command, env=os.environ | env)

    @property
    def log(self):
        return self._log_file.read_text(errors="replace")

    async def get(self, path):
        """The status and text of one of its pages; status 0 while it does not listen."""
        try:
            async with aiohttp.request("GET", f"http://{self.address}{path}") as response:
                return response.status, await response.text()
        except aiohttp.ClientError:
            return 0, ""

    async def ready(self):
        async def answers():
            if self.process.poll() is not None:
                raise RuntimeError(f"the operator ended with {self.process.returncode}:\n{self.log}")
            return (await self.get("/readyz"))[0] == 200

        await eventually(answers)
        return self

    async def ended(self, timeout=60):
        """Its exit code, once it has one."""
        await eventually(lambda: self.process.poll() is not None, timeout)
        return self.process.returncode

    async def terminate(self):
        self.process.terminate()
        return await self.ended()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def wake(self):
        self.process.send_signal(signal.SIGCONT)
