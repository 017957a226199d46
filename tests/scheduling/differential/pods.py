"""Random nodes and pods that mix every feature that a filter reads. Few names and values make them collide often."""

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
BETA_ZONE, EBS_ZONE = "failure-domain.beta.kubernetes.io/zone", "topology.ebs.csi.aws.com/zone"
ZONES = ["a", "b", "c"]
NODES = [f"node-{number}" for number in range(12)]
NAMESPACES = {"red": {"team": "x", "tier": "1"}, "green": {"team": "x"}, "blue": {"team": "y"}}
POD_LABELS = {"app": ["web", "db", "cache", "queue"], "rev": ["1", "2"], "role": ["", "main"]}
NODE_LABELS = {
    "disk": ["ssd", "hdd", ""],
    "cores": ["4", "16", "016", "1_0", "x"],
    "rack": ["r1", "r2", "r3", "r4", ""],
}
TOPOLOGY_KEYS = [HOSTNAME, HOSTNAME, ZONE, ZONE, "rack", "disk"]
TAINT_KEYS = ["dedicated", "spot"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
AMOUNTS = {
    "cpu": ["0", "100m", "250m", "0.5", "1", "1500m", "0.0001", "333300u", "1e0"],
    "memory": ["0", "256Mi", "1Gi", "1.5Gi", "1G", "5e8", "1073741824001m", "0.1Ki"],
    "ephemeral-storage": ["1Gi", "4Gi"],
    "example.com/gpu": ["0", "1", "2"],
    "hugepages-2Mi": ["2Mi", "64Mi"],
}


def node(dice, name):
    zone = dice.choice(ZONES)
    labels = {HOSTNAME: name} if dice.chance(0.93) else dice.choice([{}, {HOSTNAME: NODES[0]}])
    labels |= {key: zone for key, odds in ((ZONE, 0.85), (BETA_ZONE, 0.25), (EBS_ZONE, 0.7)) if dice.chance(odds)}
    labels |= dice.fields({"topology.kubernetes.io/region": (0.6, dice.choice(["north", "north", "south"]))})
    labels |= {key: dice.choice(values) for key, values in NODE_LABELS.items() if dice.chance(0.8)}
    slots = dice.some([(key, effect) for key in TAINT_KEYS for effect in EFFECTS], 1, 2) if dice.chance(0.3) else []
    taints = [{"key": key, "effect": effect, "value": dice.choice(["", "x"])} for key, effect in slots]
    offers = {
        "cpu": dice.choice(["3", "3920m", "6", "8", "16"]),
        "memory": dice.choice(["4Gi", "8G", "16Gi", "32Gi"]),
        "pods": dice.choice(["4", "6", "110", "110", "110", "110"]),
    }
    offers |= dice.fields(
        {"ephemeral-storage": (0.8, "8Gi"), "example.com/gpu": (0.5, "4"), "hugepages-2Mi": (0.5, "128Mi")}
    )
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints, "unschedulable": dice.chance(0.1)},
        "status": {"capacity": offers | {"cpu": "32"}, "allocatable": offers},
    }


def _resources(dice):
    asked = {name: dice.choice(AMOUNTS[name]) for name in ("cpu", "memory") if dice.chance(0.7)}
    special = {name: dice.choice(AMOUNTS[name]) for name in list(AMOUNTS)[2:] if asked and dice.chance(0.06)}
    return {"limits": asked | special} if dice.chance(0.15) else {"requests": asked | special, "limits": special}


def _containers(dice, prefix, count, ports):
    containers = [{"name": f"{prefix}{n}", "image": "app", "resources": _resources(dice)} for n in range(count)]
    for container in containers:
        if ports and dice.chance(0.2):
            number, address = ports.pop(), dice.choice(["", "", "0.0.0.0", "10.0.0.1", "10.0.0.2", "::"])
            port = {"containerPort": number, "protocol": dice.choice(["TCP", "TCP", "UDP"]), "hostIP": address}
            container["ports"] = [port | dice.fields({"hostPort": (0.85, number)})]
    return containers


def _sizes(dice):
    ports = dice.some([80, 443], 2, 2)
    first = _containers(dice, "init-", dice.choice([0, 0, 0, 1, 3]), ports)
    spec = {
        "containers": _containers(dice, "main-", dice.choice([1, 1, 2]), ports),
        "initContainers": [container | dice.fields({"restartPolicy": (0.5, "Always")}) for container in first],
    }
    if dice.chance(0.12):
        for container in spec["containers"] + spec["initContainers"]:
            container["resources"] = {"requests": dice.fields({"cpu": (0.5, "100m"), "memory": (0.5, "64Mi")})}
        whole = dice.fields({"cpu": (0.7, dice.choice(["1", "3"])), "memory": (0.7, dice.choice(["1Gi", "5Gi"]))})
        spec["resources"] = {dice.choice(["requests", "requests", "limits"]): whole}
    return spec | dice.fields({"runtimeClassName": (0.15, "heavy"), "hostNetwork": (0.1, True)})


def expression(dice, labels, operators=("In", "In", "NotIn", "Exists", "DoesNotExist")):
    key, operator = dice.choice(list(labels)), dice.choice(operators)
    return {"key": key, "operator": operator} | ({"values": dice.some(labels[key], 1, 2)} if "In" in operator else {})


def node_term(dice):
    labels = NODE_LABELS | {ZONE: ZONES, HOSTNAME: NODES}
    compared = {"key": "cores", "operator": dice.choice(["Gt", "Lt"]), "values": [dice.choice(["4", "9", "16", "x"])]}
    expressions = [
        compared if dice.chance(0.2) else expression(dice, labels) for _ in range(dice.choice([0, 1, 1, 1, 2]))
    ]
    named = {"key": "metadata.name", "operator": dice.choice(["In", "NotIn", "NotIn"]), "values": [dice.choice(NODES)]}
    return {"matchExpressions": expressions} | dice.fields({"matchFields": (0.2, [named])})


def _pod_selector(dice, label_key_fields):
    if dice.chance(0.05):
        return {}
    labels = {key: values for key, values in POD_LABELS.items() if key != "rev"}
    selector = dice.fields(
        {
            "matchLabels": (0.7, {"app": dice.choice(labels["app"])}),
            "matchExpressions": (0.4, [expression(dice, labels)]),
        }
    )
    return {"labelSelector": selector} | dice.fields({dice.choice(label_key_fields): (0.25, ["rev"])})


def _namespace_selector(dice, is_resident):
    labels = {"team": ["x", "y"], "tier": ["1"]}
    expressions = [expression(dice, labels) for _ in range(dice.choice([0, 1, 1, 2]))]
    # For the incoming pod, kube-scheduler 1.34 takes a selector of only NotIn and DoesNotExist to match every
    # namespace (kubernetes/kubernetes#141526). We follow the documented rule, so that case cannot be compared.
    if expressions and not is_resident:
        expressions[0] = expression(dice, labels, ["In", "Exists"])
    return {"matchExpressions": expressions}


def _pod_term(dice, is_resident):
    scope = {
        "namespaces": (0.25, dice.some([*NAMESPACES, "absent"], 1, 2)),
        "namespaceSelector": (0.35, _namespace_selector(dice, is_resident)),
    }
    keys = [HOSTNAME] * 6 + TOPOLOGY_KEYS if is_resident else TOPOLOGY_KEYS
    selector = _pod_selector(dice, ["matchLabelKeys", "mismatchLabelKeys"])
    return {"topologyKey": dice.choice(keys)} | selector | dice.fields(scope)


def _spread(dice, key):
    policies = {field: (0.5, dice.choice(["Honor", "Ignore"])) for field in ("nodeAffinityPolicy", "nodeTaintsPolicy")}
    rule = {"topologyKey": key, "maxSkew": dice.choice([1, 1, 1, 2])} | dice.fields(policies)
    if dice.chance(0.1):
        return rule | {"whenUnsatisfiable": "ScheduleAnyway"} | _pod_selector(dice, ["matchLabelKeys"])
    rule |= dice.fields({"minDomains": (0.3, dice.choice([2, 3, 4, 12]))})
    return rule | {"whenUnsatisfiable": "DoNotSchedule"} | _pod_selector(dice, ["matchLabelKeys"])


def _toleration(dice):
    key = dice.choice([*TAINT_KEYS, *TAINT_KEYS, "node.kubernetes.io/unschedulable", ""])
    test = {"operator": "Exists"} if not key or dice.chance(0.5) else {"value": dice.choice(["", "x"])}
    return {"key": key} | test | dice.fields({"effect": (0.5, dice.choice(EFFECTS))})


def _rules(dice, is_resident):
    def terms():
        return {REQUIRED: [_pod_term(dice, is_resident) for _ in range(dice.choice([1, 1, 2]))]}

    nodes = {REQUIRED: {"nodeSelectorTerms": [node_term(dice) for _ in range(dice.choice([1, 2, 3]))]}}
    liked = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 9, "podAffinityTerm": _pod_term(dice, False)}]
    }
    affinity = {
        "nodeAffinity": (0.25, nodes),
        "podAffinity": (0.2, terms() if dice.chance(0.8) else liked),
        "podAntiAffinity": (0.2, terms() if dice.chance(0.8) else liked),
    }
    spread = [_spread(dice, key) for key in dice.some(sorted(set(TOPOLOGY_KEYS)), 1, 2)]
    selector = dice.choice([{ZONE: dice.choice(ZONES)}, {"disk": dice.choice(NODE_LABELS["disk"])}])
    optional = {"topologySpreadConstraints": (0.3, spread), "nodeSelector": (0.1, selector)}
    tolerations = [_toleration(dice) for _ in range(dice.choice([0, 1, 2, 3]))]
    return {"affinity": dice.fields(affinity), "tolerations": tolerations} | dice.fields(optional)


def _status(dice, spec):
    """A kubelet's report, at times in the middle of a resize."""

    def given():
        return {
            name: dice.choice(["1", "2"] if name == "cpu" else ["1Gi", "3Gi"])
            for name in dice.some(["cpu", "memory"], 1, 2)
        }

    def statuses(containers):
        reported = (
            {"resources": (0.7, {"requests": given()}), "allocatedResources": (0.5, given())} for _ in containers
        )
        return [{"name": each["name"]} | dice.fields(fields) for each, fields in zip(containers, reported, strict=True)]

    if dice.chance(0.15):
        return {"phase": dice.choice(["Succeeded", "Failed"])}
    resize = {"type": "PodResizePending", "status": "True", "reason": dice.choice(["Infeasible", "Deferred"])}
    return {
        "phase": "Running",
        "containerStatuses": statuses(spec["containers"]),
        "initContainerStatuses": statuses(spec["initContainers"]),
    } | dice.fields({"conditions": (0.6, [resize])})


def pod(dice, name, node_name=None):
    labels = {key: dice.choice(values) for key, values in POD_LABELS.items() if dice.chance(0.85)}
    namespace = dice.choice(["red", "red", "red", "green", "blue"])
    spec = _sizes(dice) | _rules(dice, is_resident=node_name is not None)
    made = {"kind": "Pod", "metadata": {"name": name, "namespace": namespace, "labels": labels}, "spec": spec}
    if node_name:
        spec["nodeName"] = node_name
        made |= dice.fields({"status": (0.3, _status(dice, spec)), "isDeleted": (0.12, True)})
    return made
