"""`nodescaler sandbox`: a real control plane on loopback, until it is stopped."""

import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from nodescaler.sandbox.control_plane import DEFAULT_VERSION, ControlPlane
from nodescaler.sandbox.errors import SandboxError

version_option = click.option(
    "--kubernetes",
    "version",
    type=click.Choice(["1.33", "1.34"]),
    default=DEFAULT_VERSION,
    show_default=True,
    help="The version of Kubernetes to run.",
)


@contextmanager
def control_plane(version: str) -> Iterator[ControlPlane]:
    """A control plane whose failures are the command's errors, and which SIGTERM ends as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ControlPlane(version) as plane:
            yield plane
    except SandboxError as error:
        raise click.ClickException(str(error)) from error


@click.command("sandbox")
@version_option
def command(version: str) -> None:
    """Run a real Kubernetes control plane on this machine, until Ctrl-C.

    It listens on loopback, with authentication on, and leaves nothing behind. Its programs are installed once from
    conda-forge into your cache folder. It has no nodes: a NodeGroup with the `simulated` provider makes them.
    """
    with suppress(KeyboardInterrupt), control_plane(version) as plane:
        plane.start_scheduler()
        plane.start_controllers()
        click.echo(
            f"Kubernetes {version} is running at {plane.server}. Logs are in {plane.folder}.\n"
            "In another terminal:\n\n"
            f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}\n"
            f'  export PATH={shlex.quote(str(plane.bin))}:"$PATH"\n'
            "  nodescaler crds --apply\n"
            "  nodescaler run --allow-simulated\n\n"
            "Press Ctrl-C to stop it and delete its data."
        )
        while True:
            plane.check()
            time.sleep(1)
