"""The commands and the examples in the docs work."""

import asyncio
import json
import re
import shutil

import click
import pytest
import yaml

from nodescaler.api.base import API_VERSION
from nodescaler.cli.main import main
from nodescaler.sandbox.errors import SandboxError
from tests.support.command import run
from tests.support.pages import PAGES, ROOT, blocks, commands
from tests.support.waiting import eventually

READ_ONLY = {"explain", "top", "plan", "import", "completion", "crds"}
READS = {"get", "describe", "explain"}
WRITES = {"apply", "annotate", "patch", "label", "create", "scale", "delete", "taint"}
ENDLESS = {"-w", "--watch"}
TOO_BIG = '{"spec": {"containers": [{"name": "a", "image": "a", "resources": {"requests": {"cpu": "12"}}}]}}'

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@every_page
def test_commands_use_options_that_exist(page):
    for command in commands(page):
        for program, name, *words in (step for step in command.pipeline if len(step) > 1):
            if program == "nodescaler" and not name.startswith("-"):
                subcommand = main.get_command(click.Context(main), name)
                assert subcommand, command.text
                subcommand.make_parser(click.Context(subcommand)).parse_args(words)


@every_page
def test_links_lead_to_files_that_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def objects_in(text):
    """Whole objects, and a bare `spec` as the policy or the group that it belongs to."""
    for each in yaml.safe_load_all(text):
        if isinstance(each, dict) and {"apiVersion", "kind"} <= each.keys():
            yield each
        elif isinstance(each, dict) and list(each) == ["spec"]:
            is_group = each["spec"].keys() & {"provider", "template", "schedules", "maxSize", "minSize", "priority"}
            spec = {"provider": {"simulated": {}}} | each["spec"] if is_group else each["spec"]
            kind = "NodeGroup" if is_group else "AutoscalerPolicy"
            yield {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "example"}, "spec": spec}


@pytest.mark.api_only
def test_the_api_server_accepts_every_example(kubectl):
    examples = [each for page in PAGES for _, text in blocks(page, "yaml") for each in objects_in(text)]
    for number, each in enumerate(examples):
        each["metadata"].pop("namespace", None)
        if each["kind"] == "NodeGroup":
            each["metadata"]["name"] += f"-{number}"
    accepted = kubectl("create", "--dry-run=server", "-f", "-", stdin="\n".join(map(json.dumps, examples)))
    assert len(accepted.splitlines()) == len(examples) > 0


@pytest.fixture
def stage(cluster, kubectl, run_operator):
    """The examples under a running operator, with a pod that fits nowhere. Gives the name of a node of `general`."""
    operator = run_operator()
    kubectl("apply", "-f", ROOT / "examples", "-f", ROOT / "tests/cli/samples/cluster-autoscaler.yaml")
    kubectl("patch", "autoscalerpolicy/default", "--type=merge", "-p", '{"spec":{"scaleDown":{"unneededTime":"1h"}}}')
    kubectl("--namespace=kube-system", "scale", "deployment/cluster-autoscaler", "--replicas=0")
    kubectl("run", "too-big", "--image=a", f"--overrides={TOO_BIG}")

    async def a_node():
        await operator.ready()
        return await eventually(lambda: kubectl("get", "nodes", "-l", "nodescaler.dev/simulated=general", "-o", "name"))

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(a_node()).split()[0].removeprefix("node/")


def perform(step, stdin, kubectl):
    """Its output, or None for a step that is not run. Writes are dry runs, so that no page spoils the next."""
    program, *words = step
    if ENDLESS.intersection(words) or (program == "nodescaler" and words[0] not in READ_ONLY):
        return None
    if program == "nodescaler":
        result = run(*words, stdin=stdin)
        assert result.exit_code == 0, f"{step}: {result.output}"
        return result.stdout
    verb = next((word for word in words if word in READS | WRITES), None)
    try:
        return verb and kubectl(*words, *["--dry-run=server"] * (verb in WRITES), stdin=stdin)
    except SandboxError as error:
        if "(NotFound)" not in str(error) or "nodescaler.dev" in str(error):
            raise
        return None  # an object of the reader's own cluster


def test_the_commands_of_every_page_succeed(stage, cluster, kubectl, tmp_path, monkeypatch):
    for folder in ("examples", "crds", "charts"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    ran = 0
    for page in PAGES:
        for _, text in blocks(page, "yaml"):
            if named := re.match(r"# file: (\S+)", text):
                (tmp_path / named[1]).write_text(text)
        for command in (command for command in commands(page) if not command.has_placeholder):
            output = ""
            for step in command.pipeline:
                if output is not None:
                    output = perform([word.replace("general-1", stage) for word in step], output, kubectl)
            if command.saved_as and output is not None:
                (tmp_path / command.saved_as).write_text(output)
            ran += output is not None
    assert ran > 10
