"""A control plane with its command-line clients at hand."""

import subprocess

from nodescaler.sandbox.control_plane import ControlPlane
from nodescaler.sandbox.errors import SandboxError


class Plane(ControlPlane):
    def kubectl(self, *args, stdin=None):
        return self._run(
            "kubectl", (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache"), args, stdin
        )

    def etcdctl(self, *args):
        identity = (f"--cacert={self.certificate}", f"--cert={self.certificate}", f"--key={self.key}")
        return self._run("etcdctl", (f"--endpoints={self.etcd}", *identity), args)

    def _run(self, program, access, args, stdin=None):
        done = subprocess.run([self.bin / program, *access, *args], input=stdin or "", text=True, capture_output=True)
        if done.returncode:
            raise SandboxError(f"{program} {' '.join(map(str, args))}: {done.stderr.strip()}")
        return done.stdout
