"""The chart's queries."""

import json
import re

import yaml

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
