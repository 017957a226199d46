"""`nodescaler crds`: print, write or apply the CustomResourceDefinitions."""

import asyncio
from pathlib import Path

import click

from nodescaler.api.crds import Schema, definitions
from nodescaler.api.reference import markdown
from nodescaler.cli import options
from nodescaler.cli.output import Failure, as_yaml
from nodescaler.kube.client import ApiError, Client

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_ESTABLISH_SECONDS = 60


def files() -> dict[str, str]:
    """The text of each definition, by its file's name."""
    return {
        f"{crd['metadata']['name']}.yaml": "# Generated from the models by `nodescaler crds`. Do not edit.\n"
        + as_yaml(crd, width=120)
        for crd in definitions()
    }


async def _apply(kubeconfig: str | None, context: str | None) -> None:
    client = await Client.connect(kubeconfig, context)
    try:
        for crd in definitions():
            await _establish(client, crd)
            click.echo(f"customresourcedefinition/{crd['metadata']['name']} applied")
    finally:
        await client.close()


async def _establish(client: Client, crd: Schema) -> None:
    name = crd["metadata"]["name"]
    stored = await client.patch(f"{_CRDS}/{name}", crd, kind="apply")
    deadline = asyncio.get_running_loop().time() + _ESTABLISH_SECONDS
    while True:
        conditions = stored.get("status", {}).get("conditions") or ()
        if any(each["type"] == "Established" and each["status"] == "True" for each in conditions):
            return
        if asyncio.get_running_loop().time() > deadline:
            causes = "; ".join(each.get("message", "") for each in conditions if each["status"] != "True")
            raise Failure(f"{name} is not established after {_ESTABLISH_SECONDS}s: {causes}")
        await asyncio.sleep(0.1)
        stored = await client.get(f"{_CRDS}/{name}")


@click.command("crds")
@click.option(
    "--output", type=click.Path(file_okay=False, path_type=Path), help="Write one file each into this folder."
)
@click.option("--reference", type=click.Path(dir_okay=False, path_type=Path), help="Write the fields as Markdown here.")
@click.option("--apply", is_flag=True, help="Install or upgrade them in the cluster, and wait until they are served.")
@options.kubeconfig
@options.context
def command(
    output: Path | None, reference: Path | None, apply: bool, kubeconfig: str | None, context: str | None
) -> None:
    """Print the CustomResourceDefinitions, write them to a folder, or apply them."""
    if (kubeconfig or context) and not apply:
        raise click.UsageError("--kubeconfig and --context need --apply")
    try:
        if output:
            output.mkdir(parents=True, exist_ok=True)
            for name, text in files().items():
                (output / name).write_text(text, encoding="utf-8")
        if reference:
            reference.write_text(markdown(), encoding="utf-8")
        if apply:
            asyncio.run(_apply(kubeconfig, context))
    except (ApiError, OSError) as error:
        raise Failure(str(error)) from error
    if not (output or reference or apply):
        click.echo("---\n".join(files().values()), nl=False)
