"""The chart's queries, and promtool."""

import json
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest
import yaml

from nodescaler.sandbox.programs import cache_folder
from tests.support.chart import CHART

ALERTS = CHART / "files/alerts.yaml"
RULES = {rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
VARIABLE_QUERIES = [each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
QUERIES = [*PANEL_QUERIES, *VARIABLE_QUERIES, *(rule["expr"] for rule in RULES.values())]


def metrics_in(query):
    """Every word that is no function, keyword, label or duration."""
    bare = re.sub(r"\{.*?\}|\[.*?\]|\w+ (by|on) \(.*?\)|, \w+\)$|\w+\(", " ", query)
    return set(re.findall(r"\b[a-z_]\w*", bare))


def labels_in(query):
    """But for those that Prometheus adds."""
    grouped = {label for labels in re.findall(r"\bby \((.*?)\)", query) for label in labels.split(", ")}
    return (grouped | set(re.findall(r'(\w+)(?:=~?|![=~])"', query))) - {"namespace"}


def promtool(*args, stdin=None):
    done = subprocess.run([_find_promtool(), *args], input=stdin, text=True, capture_output=True)
    return done.returncode, done.stdout + done.stderr


@cache
def _find_promtool():
    """conda-forge's Prometheus comes without it, so Debian's package is unpacked into the cache."""
    folder = cache_folder() / "promtool"
    if installed := shutil.which("promtool") or shutil.which("promtool", path=folder / "usr/bin"):
        return installed
    for package in ("promtool", "prometheus") if shutil.which("apt-get") else ():
        with tempfile.TemporaryDirectory() as download:
            if subprocess.run(["apt-get", "download", package], cwd=download, capture_output=True).returncode == 0:
                folder.mkdir(parents=True, exist_ok=True)
                subprocess.run(["dpkg-deb", "--extract", *Path(download).glob("*.deb"), folder], check=True)
                return folder / "usr/bin/promtool"
    pytest.skip("needs promtool on the PATH")
