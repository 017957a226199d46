import json
import logging

import pytest
import structlog

from nodescaler.reporting import logs
from tests.reporting.passes import action, pods


@pytest.fixture(autouse=True)
def _logging_is_put_back(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    level = logging.root.level
    yield
    logging.root.setLevel(level)
    logging.getLogger("nodescaler").setLevel(logging.NOTSET)
    logging.captureWarnings(False)
    structlog.reset_defaults()


def test_one_record_audits_a_removal(capsys):
    logs.configure("json", "info")
    logs.audit(action("ScaleDown", trigger="Replaced", machines=("i-1",), pods=pods(30), cost_change=-0.2))
    record = json.loads(capsys.readouterr().err)
    assert {"id": "1", "trigger": "Replaced", "outcome": "Done", "cost_change_per_hour": -0.2}.items() <= record.items()
    assert (record["machines"], len(record["evicted_pods"])) == (["i-1"], 30)


def test_libraries_are_heard_only_from_warnings_up(capsys):
    logs.configure("json", "info")
    logging.getLogger("kopf.objects").info("Timer succeeded")
    logging.getLogger("kopf.objects").warning("cannot %s", "watch")
    structlog.get_logger().debug("detail")
    assert [json.loads(line)["event"] for line in capsys.readouterr().err.splitlines()] == ["cannot watch"]


def test_debug_does_not_turn_on_the_sdks_request_dumps(capsys):
    logs.configure("text", "debug")
    logging.getLogger("botocore.endpoint").debug("Authorization: secret")
    structlog.get_logger().debug("detail")
    (line,) = capsys.readouterr().err.splitlines()
    assert "detail" in line


@pytest.mark.parametrize("format_", ["json", "text"])
def test_text_from_the_cluster_cannot_forge_a_line_or_an_escape(capsys, format_):
    logs.configure(format_, "info")
    logs.audit(action(message="sold out\n\x1b[2Jlevel=error"))
    logging.getLogger("kopf").warning("sold out\n\x1b[2J")
    output = capsys.readouterr().err
    assert (output.count("\n"), "\x1b" in output) == (2, False)
