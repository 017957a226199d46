"""`python -m tests.scheduling.differential`: the long run of the comparison with the real scheduler."""

import math
import sys

import click

from nodescaler.sandbox.control_plane import DEFAULT_VERSION
from tests.scheduling.differential.comparison import Comparison
from tests.scheduling.differential.judge import VERDICTS, judge
from tests.support.shared_plane import SharedPlane


@click.command(context_settings={"show_default": True})
@click.option("--verdicts", default=20_000, type=click.IntRange(1), help="Compare at least this many.")
@click.option("--seed", default=1, help="Chooses the clusters.")
@click.option("--kubernetes", default=DEFAULT_VERSION, help="The scheduler's version.")
def main(verdicts, seed, kubernetes):
    """Compare our verdict on each pod and node of random clusters with kube-scheduler's."""
    comparison = Comparison()
    clusters = range(math.ceil(verdicts / VERDICTS))
    with SharedPlane(kubernetes) as plane, click.progressbar(clusters, label="Clusters", file=sys.stderr) as numbers:
        for number in numbers:
            comparison.add(judge(plane, f"{seed}.{number}"))
    click.echo(comparison)
    sys.exit(bool(comparison.disagreements))


main()
