import sys

import pytest

from nodescaler.cli.completion import for_kubectl
from tests.support.command import printed


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_script_calls_back_into_the_command(shell):
    assert f"_NODESCALER_COMPLETE={shell}_complete" in printed("completion", shell)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        (["pl"], ["plan", ":4"]),
        (["plan", "--emp"], ["--empty", ":4"]),
        (["top", "-o", ""], ["json", "yaml", ":4"]),
        (["explain", "no"], ["node/", ":4"]),
        (["explain", "pod/"], [":4"]),
        (["plan", "-f", ""], [":0"]),
    ],
)
def test_kubectl_is_offered_commands_options_and_files(monkeypatch, capsys, typed, offered):
    monkeypatch.setattr(sys, "argv", ["kubectl_complete-nodescaler", *typed])
    for_kubectl()
    assert [line.partition("\t")[0] for line in capsys.readouterr().out.splitlines()] == offered
