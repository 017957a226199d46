"""`nodescaler completion`: tab completion for shells, and for `kubectl nodescaler`."""

import sys

import click
from click.shell_completion import ShellComplete, get_completion_class

from nodescaler.cli.main import main

_VARIABLE = "_NODESCALER_COMPLETE"
# The last line of an answer to kubectl says whether the shell should offer file names.
_WITH_FILES, _NO_FILES = ":0", ":4"


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print the script that completes nodescaler's commands, options, pods and nodes.

    \b
      source <(nodescaler completion bash)     # or zsh
      nodescaler completion fish | source

    `kubectl nodescaler` completes wherever kubectl does, with no further step.
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(main, {}, "nodescaler", _VARIABLE).source())


def for_kubectl() -> None:
    """The program `kubectl_complete-nodescaler`, which kubectl runs with the words typed so far."""
    *words, incomplete = sys.argv[1:] or [""]
    items = ShellComplete(main, {}, "nodescaler", _VARIABLE).get_completions(words, incomplete)
    offered = [item for item in items if item.type == "plain"]
    for item in offered:
        click.echo(f"{item.value}\t{item.help}" if item.help else item.value)
    click.echo(_NO_FILES if offered == items else _WITH_FILES)
