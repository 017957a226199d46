"""Runs many histories on every core: `python -m tests.histories`."""

import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import click

from tests.histories.running import STEPS, run_batch

BATCH = 100


@click.command()
@click.option("--count", default=10_000, show_default=True, help="How many histories.")
@click.option(
    "--seed", default=0, show_default=True, help=f"Seeds the first {BATCH}; each further batch takes the next."
)
@click.option("--steps", default=STEPS, show_default=True, help="The most steps in one history.")
@click.option("--jobs", default=os.cpu_count(), help="How many processes.  [default: one for each core]")
@click.option("--shrink", is_flag=True, help="Cut a failing history down to its shortest form, which takes minutes.")
def main(count, seed, steps, jobs, shrink):
    os.environ |= {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}  # for the workers
    began, totals, failed = time.monotonic(), Counter(), []
    sizes = {seed + n: min(BATCH, count - start) for n, start in enumerate(range(0, count, BATCH))}
    with ProcessPoolExecutor(jobs, get_context("spawn")) as workers:
        batches = {each: workers.submit(run_batch, size, each, steps, shrink) for each, size in sizes.items()}
        for each, batch in batches.items():
            counts, failure = batch.result()
            totals += counts
            if failure:
                failed.append(each)
                click.echo(f"--- seed {each} ---\n{failure}")
    for kind, number in sorted(totals.items()):
        click.echo(f"{number:>10,} {kind}")
    click.echo(f"{totals['histories']:,} histories passed in {time.monotonic() - began:.0f}s")
    if failed:
        raise click.ClickException(f"to see a failure again: --count {BATCH} --shrink --seed, with one of {failed}")


if __name__ == "__main__":
    main()
