"""Keeps the operator under churn, and fails if anything in it grows: `python -m tests.soak`."""

import asyncio
import time

import click

from nodescaler.kube.client import Client
from tests.soak.churn import SETTINGS, one_round
from tests.soak.vitals import growing, levels, sample
from tests.support.operator_process import OperatorProcess
from tests.support.shared_plane import SharedPlane

FEWEST_ROUNDS = 3


@click.command()
@click.option("--minutes", default=30.0, show_default=True, help="How long the churn lasts.")
def main(minutes):
    with SharedPlane() as plane:
        plane.reset(api_only=False)
        plane.apply(*SETTINGS)
        operator = OperatorProcess(plane.processes, "operator", plane.kubeconfig, ["--allow-simulated"], {})
        try:
            samples = asyncio.run(soak(plane, operator, minutes * 60))
        except Exception:
            click.echo(plane.processes.log_tail("operator", 60))
            raise
    for name, (before, after) in levels(samples).items():
        click.echo(f"{name}: {before:,.0f} in the middle third, {after:,.0f} in the last")
    if grown := growing(samples):
        raise click.ClickException(f"not flat: {', '.join(grown)}")
    if samples[-1]["pods evicted"] < len(samples):
        raise click.ClickException("too few nodes were drained, so this run says little")
    click.echo(f"flat over {len(samples)} rounds")


async def soak(plane, operator, seconds):
    await operator.ready()
    client = await Client.connect(str(plane.kubeconfig))
    began, samples = time.monotonic(), []
    try:
        while time.monotonic() < began + seconds or len(samples) < FEWEST_ROUNDS:
            await one_round(client, operator, len(samples))
            samples.append(await sample(operator, client))
            figures = ", ".join(f"{value:,} {name}" for name, value in samples[-1].items())
            click.echo(f"{(time.monotonic() - began) / 60:4.1f} min: {figures}")
    finally:
        await client.close()
    return samples


if __name__ == "__main__":
    main()
