"""The `nodescaler` command. A subcommand's module is imported only when it runs, so that help is instant."""

from importlib import import_module

import click
from click.shell_completion import CompletionItem

COMMANDS = {
    "run": ("run", "Run the operator in the foreground."),
    "explain": ("explain", "Say why a pod waits, a node stays or a group does not grow."),
    "top": ("top", "Show groups, nodes, pending pods and cost."),
    "plan": ("plan", "Show what the operator would do, and change nothing."),
    "import": ("import_", "Turn a Cluster Autoscaler set-up into NodeGroups and a policy."),
    "completion": ("completion", "Print the script for tab completion."),
    "cleanup": ("cleanup", "Remove the taints, cordons and marks that the operator left."),
    "crds": ("crds", "Print the CustomResourceDefinitions."),
    "sandbox": ("sandbox", "Run a real Kubernetes control plane on this machine."),
    "demo": ("demo", "Watch the operator scale a sandbox up and down."),
}
_BEFORE_THE_COMMAND = ("--kubeconfig", "--context", "-n", "--namespace", "-o", "--output")


class LazyGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As with kubectl, options such as --context may come before the command."""
        at = 0
        while at < len(args) and args[at].partition("=")[0] in _BEFORE_THE_COMMAND:
            at += 1 if "=" in args[at] else 2
        return super().parse_args(ctx, [args[at], *args[:at], *args[at + 1 :]] if at < len(args) else args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"nodescaler.cli.{COMMANDS[cmd_name][0]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(name, help=line) for name, (_, line) in COMMANDS.items() if name.startswith(incomplete)]


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="nodescaler", message="nodescaler %(version)s")
def main() -> None:
    """A Kubernetes node autoscaler that buys the cheapest mix of nodes and explains every decision."""
