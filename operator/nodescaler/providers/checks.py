"""What every provider makes sure of before it writes."""

from nodescaler.providers.protocol import ProviderError, TargetMoved


def expect_target(current: int, found: int) -> None:
    if found != current:
        raise TargetMoved(f"the target is {found}, not {current}")


def expect_increase(current: int, target: int) -> None:
    if target <= current:
        raise ProviderError(f"a target of {target} is no increase from {current}")


def refuse(obstacle: str | None) -> None:
    if obstacle:
        raise ProviderError(obstacle)
