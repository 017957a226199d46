"""`nodescaler demo`: the operator's main job, from nothing, in about a minute."""

import asyncio

import click

from nodescaler.cli.sandbox import control_plane, version_option
from nodescaler.sandbox.demo import play


@click.command("demo")
@version_option
def command(version: str) -> None:
    """Watch the operator scale a sandbox up and down.

    It starts a real control plane on loopback, with simulated machines. It touches no other cluster, and leaves
    nothing running.
    """
    click.echo(f"Starting a Kubernetes {version} control plane on this machine...")
    with control_plane(version) as plane:
        asyncio.run(play(plane))
