"""The steps of scaling, as a proxy sees them. Simulated machines are entries of a ConfigMap."""

import json


def machines_in(call):
    """The state of each machine, if the call saves a simulated group."""
    if not (call.is_write and "/configmaps" in call.path and "simulated-" in call.body):
        return {}
    return {name: each["state"] for name, each in json.loads(json.loads(call.body)["data"]["machines"]).items()}


def _saves_a_group(call):
    return call.is_write and "/nodegroups/" in call.path


def saves_an_order(call):
    return _saves_a_group(call) and '"order"' in call.body


def closes_an_order(call):
    return _saves_a_group(call) and '"lastScaleUp"' in call.body and '"order"' not in call.body


def buys_a_machine(call):
    return "creating" in machines_in(call).values()


def registers_a_node(call):
    return (call.method, call.path) == ("POST", "/api/v1/nodes")


def _marks(call, step):
    return call.method == "PATCH" and call.path.startswith("/api/v1/nodes/") and step in call.body


def marks_as_unneeded(call):
    return _marks(call, "Unneeded")


def marks_as_replaced(call):
    return _marks(call, "Replacing")


def cordons(call):
    return _marks(call, "Draining")


def evicts(call):
    return call.path.endswith("/eviction")


def deletes_a_machine(call):
    return "deleting" in machines_in(call).values()


def deletes_a_node(call):
    return call.method == "DELETE" and call.path.startswith("/api/v1/nodes/")
