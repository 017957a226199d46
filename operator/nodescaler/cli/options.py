"""The options that the commands share with kubectl."""

from collections.abc import Callable
from typing import Any

import click

kubeconfig = click.option(
    "--kubeconfig",
    type=click.Path(dir_okay=False),
    help="The kubeconfig to use, in place of KUBECONFIG or ~/.kube/config.",
)
context = click.option("--context", metavar="NAME", help="The kubeconfig's context to use.")
in_management_cluster = click.option(
    "--in-management-cluster",
    is_flag=True,
    help="Scale the cluster of --kubeconfig; the Lease, Secrets and Cluster API objects are in the one it runs in.",
)
output = click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print data instead of text.")
dumps = click.option(
    "--from",
    "dumps",
    multiple=True,
    type=click.Path(allow_dash=True),
    help="Read the cluster from this output of `kubectl get -o yaml` or `-o json`, and contact none. Repeatable.",
)


def namespace(meaning: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option("-n", "--namespace", metavar="NAME", help=meaning)
