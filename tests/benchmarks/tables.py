"""Figures as Markdown, and the aims that they are held against."""

from tests.benchmarks import bursts, commands, quiet
from tests.benchmarks.steps import STEPS

MOST_GROWTH = 12
"""For ten times the input. What is over 10 allows for noise."""
_NOISE_SECONDS = 0.005


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def seconds(value):
    if value >= 0.9995:
        return f"{value:.1f} s"
    return f"{value * 1e3:.{int(value < 0.01)}f} ms" if value >= 0.001 else f"{value * 1e6:.0f} µs"


def mebibytes(value):
    return f"{value / 2**20:.0f} MiB"


def of_steps(figures):
    """From the figures of each step, by mix and size: a table for each size."""
    for size in sorted({size for _, size in figures}):
        mixes = {mix: found for (mix, own), found in figures.items() if own == size}
        rows = [
            [STEPS[step], *((mebibytes if step == "memory" else seconds)(found[step]) for found in mixes.values())]
            for step in next(iter(mixes.values()))
        ]
        yield table([f"{size:,} nodes", *mixes], rows)


def of_bursts(figures):
    rows = [
        [f"{count:,} {what}", seconds(figures[name, count // 10]), seconds(figures[name, count])]
        for name, (what, count, _) in bursts.BURSTS.items()
        if (name, count) in figures
    ]
    return table(["One pass with", "A tenth as many", "All"], rows)


def of_commands(figures):
    dump = f" on {commands.NODES:,} nodes"
    rows = [
        [f"`{words}`{dump}" if words in commands.READING else f"`{words.split()[0]}`", seconds(took)]
        for words, took in figures.items()
    ]
    return table(["Command", "From its start"], rows)


def of_quiet(found):
    row = [f"{quiet.GROUPS} groups, {quiet.PODS} pods", f"{found.cores:.2%}", mebibytes(found.resident_bytes)]
    return table(["Quiet cluster", "Of a core", "Memory"], [row])


def of_aims(step_figures, burst_figures, command_figures, quiet_figures):
    """Only those for which something was measured."""
    scans = [
        found.get(step) for (_, n), found in step_figures.items() if n == 5000 for step in ("scan", "consolidation")
    ]
    slices = [found.get("slice") for (_, n), found in step_figures.items() if n == 5000]
    explains = [took for words, took in command_figures.items() if words.startswith("explain")]
    timed = (
        ("A plan for 20,000 pods of 200 shapes over 100 groups", 1, burst_figures.get(("shapes", 20_000))),
        ("A plan for 5,000 pods that all differ", 2, burst_figures.get(("different", 5000))),
        ("A scale-down scan of 5,000 nodes, of any mix,", 2, max(filter(None, scans), default=None)),
        ("Each slice of such a scan, which a new pod waits for,", 0.25, max(filter(None, slices), default=None)),
        ("`nodescaler --help`", 0.15, command_figures.get("--help")),
        ("`explain` on 1,000 nodes", 3, max(explains, default=None)),
    )
    aims = [(f"{what} in {most:g} s", seconds(took), took <= most) for what, most, took in timed if took]
    aims += [*_growth(step_figures, burst_figures), *(_quiet(quiet_figures) if quiet_figures else ())]
    return table(["Aim", "Measured", ""], [[aim, text, "met" if met else "**missed**"] for aim, text, met in aims])


def _growth(step_figures, burst_figures):
    series = {
        (f"{STEPS[step].lower()}, {mix}", size): (step == "memory", value)
        for (mix, size), found in step_figures.items()
        for step, value in found.items()
    }
    series |= {(bursts.BURSTS[name][0], count): (False, took) for (name, count), took in burst_figures.items()}
    for what, of_memory in (("Time", False), ("Memory", True)):
        ratios = [
            (series[name, 10 * size][1] / max(value, _NOISE_SECONDS), name)
            for (name, size), (is_memory, value) in series.items()
            if is_memory == of_memory and (name, 10 * size) in series
        ]
        if ratios:
            ratio, name = max(ratios)
            text = f"at worst {ratio:.1f} times for ten times the input ({name})"
            yield f"{what} that grows no faster than the input", text, ratio <= MOST_GROWTH


def _quiet(found):
    yield "Under 1% of a core in a quiet cluster", f"{found.cores:.2%}", found.cores < 0.01
    text = ", ".join(f"{count} to `{resource}`" for resource, count in found.writes.most_common())
    heartbeats = found.writes["autoscalerstatuses/status"]
    is_met = found.writes.total() == found.writes["leases"] + heartbeats and heartbeats <= found.seconds // 60 + 1
    yield "No write then but the Lease and a heartbeat", f"{text} in {found.seconds} s", is_met
