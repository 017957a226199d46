"""Figures and times as the commands spell them."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from rich.text import Text

from nodescaler.api import duration
from nodescaler.cli.output import line


def price(amount: float, sign: str = "") -> str:
    """Two decimals, and up to four where a price has them."""
    text = f"{amount:{sign},.4f}"
    return text[:-2] + text[-2:].rstrip("0")


def span(seconds: float) -> str:
    unit = 1 if seconds < 600 else 60 if seconds < 36_000 else 3600
    return duration.spell(max(0, round(seconds / unit)) * unit)


def moment(stamp: str, now: float) -> str:
    """`in 5m (2030-01-01T10:00:00Z)`."""
    ahead = datetime.fromisoformat(stamp).timestamp() - now
    return f"in {span(ahead)} ({stamp})" if ahead > 0 else f"{span(-ahead)} ago ({stamp})"


def heading(text: str) -> Iterator[Text]:
    yield line()
    yield line((text, "bold"))


def notes(sentences: Iterable[str]) -> Iterator[Text]:
    for number, sentence in enumerate(sentences):
        if number == 0:
            yield from heading("Assumed")
        yield line("  ", sentence)
