"""Structured logs: one record for each action, and one for each change of state."""

import logging
import sys
from collections.abc import Sequence
from typing import Literal

import structlog
from structlog.typing import EventDict, Processor

from nodescaler.api.base import Condition
from nodescaler.planning.results import Action
from nodescaler.reporting.words import money

_MOST_TRIGGERS = 20
_log = structlog.get_logger("nodescaler")


def configure(format: Literal["json", "text"], level: str = "info") -> None:
    """Everything goes to standard error. Libraries are heard from warnings up, unless the level is debug."""
    shared: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%S.%fZ", key="time"),
    ]
    renderer: Processor = _line if format == "text" else structlog.processors.JSONRenderer()
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler(sys.stderr)
    rendering: list[Processor] = [formatter.remove_processors_meta, structlog.processors.format_exc_info, renderer]
    handler.setFormatter(formatter(foreign_pre_chain=shared, processors=rendering))
    ours = logging.getLevelNamesMapping()[level.upper()]
    # At debug, the SDKs log whole requests with their credentials, so libraries stop at info.
    theirs = logging.INFO if ours == logging.DEBUG else max(ours, logging.WARNING)
    logging.basicConfig(handlers=[handler], level=theirs, force=True)
    logging.getLogger("nodescaler").setLevel(ours)
    logging.captureWarnings(True)
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *shared, formatter.wrap_for_formatter],
        logger_factory=lambda name="nodescaler": logging.getLogger(name),
        wrapper_class=structlog.stdlib.BoundLogger,
    )


def _line(logger: object, method: str, record: EventDict) -> str:
    """Text from the cluster is escaped, so that it can neither forge a line nor steer a terminal."""
    head = f"{record.pop('time')[:23]}Z {record.pop('level').upper():7} {repr(str(record.pop('event')))[1:-1]}"
    fields = (f" {key}={value!r}" for key, value in record.items() if value not in ([], "", "nodescaler"))
    return head + "".join(fields)


def audit(action: Action) -> None:
    """Every evicted pod is named. Of the pods that triggered a scale-up, the first few are."""
    keys = [pod.key for pod in action.pods[: _MOST_TRIGGERS if action.kind == "ScaleUp" else None]]
    pods = {"pods": keys, "pod_count": len(action.pods)} if action.kind == "ScaleUp" else {"evicted_pods": keys}
    (_log.warning if action.outcome == "Failed" else _log.info)(
        "action",
        id=action.id,
        kind=action.kind,
        trigger=action.trigger,
        group=action.group,
        outcome=action.outcome,
        **({"cause": action.cause} if action.cause else {}),
        message=action.message,
        nodes_change=action.nodes_change,
        cost_change_per_hour=money(action.cost_change),
        machines=list(action.machines),
        nodes=list(action.nodes),
        **pods,
    )


def changes(subject: str, before: Sequence[Condition], after: Sequence[Condition]) -> None:
    """A condition that turns false, or is false for a new reason, or is true again."""
    failing = {each.type: each.reason for each in before if each.status != "True"}
    for each in after:
        if failing.get(each.type) != (None if each.status == "True" else each.reason):
            alarming = each.status != "True" and each.type in ("Ready", "Healthy", "Configured", "Discovered")
            (_log.warning if alarming else _log.info)(
                "condition",
                object=subject,
                type=each.type,
                status=each.status,
                reason=each.reason,
                message=each.message,
            )
