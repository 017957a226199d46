"""Random storage for a cluster, and random volumes for its pods."""

from itertools import count

from tests.scheduling.differential.pods import BETA_ZONE, EBS_ZONE, HOSTNAME, NODES, ZONE, ZONES, expression, node_term

EBS, PLAIN, TRACKED = "ebs.csi.aws.com", "plain.example.com", "tracked.example.com"
MIGRATED = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs,kubernetes.io/gce-pd"}
DELAYED = {
    "plain": PLAIN,
    "zonal": PLAIN,
    "tracked": TRACKED,
    "local": "kubernetes.io/no-provisioner",
    "legacy": "kubernetes.io/aws-ebs",
}
MODES = ["ReadWriteOnce", "ReadWriteMany"]


def _in(key, values):
    return {"key": key, "operator": "In", "values": values}


def _object(kind, name, namespace=None, **fields):
    return {"kind": kind, "metadata": {"name": name} | ({"namespace": namespace} if namespace else {})} | fields


class Storage:
    def __init__(self, dice):
        self.dice, self._serial = dice, count()
        # Every kubelet lists the migrated plugins in its CSINode, and we take that as given. So the zones of in-tree
        # volumes are compared only in clusters where no node lacks its CSINode.
        self._is_migrated = dice.chance(0.5)
        self._claims = {}
        self.objects = [*self._classes(), *self._drivers(), *self._capacities()]
        self.objects += [self._spare() for _ in range(dice.choice([6, 20, 40]))]

    def _name(self, prefix):
        return f"{prefix}-{next(self._serial)}"

    def _classes(self):
        yield _object("StorageClass", "immediate", provisioner=PLAIN)
        for name, provisioner in DELAYED.items():
            made = _object("StorageClass", name, provisioner=provisioner, volumeBindingMode="WaitForFirstConsumer")
            if name == "zonal":
                zones, disks = {"key": ZONE, "values": self.dice.some(ZONES, 1, 2)}, {"key": "disk", "values": ["ssd"]}
                terms = self.dice.choice([[[zones]], [[zones, disks]], [[zones], [disks]]])
                made["allowedTopologies"] = [{"matchLabelExpressions": term} for term in terms]
            yield made

    def _drivers(self):
        dice = self.dice
        yield _object("CSIDriver", TRACKED, spec={"storageCapacity": dice.chance(0.9)})
        for node in NODES:
            if self._is_migrated or dice.chance(0.8):
                limits = (dice.fields({"allocatable": (0.85, {"count": dice.randint(0, 4)})}) for _ in range(3))
                names = dice.some([EBS, PLAIN, TRACKED, "pd.csi.storage.gke.io"], 2, 3)
                drivers = [{"name": name, "nodeID": node} | next(limits) for name in names]
                made = _object("CSINode", node, spec={"drivers": drivers})
                made["metadata"]["annotations"] = MIGRATED if self._is_migrated else {}
                yield made

    def _capacities(self):
        dice = self.dice
        for _ in range(10):
            places = [{"matchLabels": {HOSTNAME: dice.choice(NODES)}}] * 4 + [
                {"matchLabels": {ZONE: dice.choice(ZONES)}}
            ]
            topology = dice.choice([*places, {"matchExpressions": [expression(dice, {"rack": ["r1", "r2"]})]}])
            optional = {
                "nodeTopology": (0.9, topology if dice.chance(0.95) else {}),
                "capacity": (0.9, dice.choice(["0", "5Gi", "10Gi", "100Gi"])),
                "maximumVolumeSize": (0.3, dice.choice(["1Gi", "10Gi"])),
            }
            storage_class = dice.choice(["tracked"] * 5 + ["plain"])
            name = self._name("capacity")
            yield _object("CSIStorageCapacity", name, "red", storageClassName=storage_class, **dice.fields(optional))

    def _affinity(self):
        dice = self.dice
        host, zone = (
            _in(HOSTNAME, dice.some(NODES, 1, 2)),
            _in(dice.choice([ZONE, ZONE, BETA_ZONE]), dice.some(ZONES, 1, 2)),
        )
        terms = [
            {"matchExpressions": each} for each in dice.choice([[[host]], [[zone]], [[host, zone]], [[host], [zone]]])
        ]
        return {"required": {"nodeSelectorTerms": terms if dice.chance(0.8) else [node_term(dice)]}}

    def _volume(self, storage_class, phase, **spec):
        # Among volumes of one size the scheduler's choice is arbitrary, so no two have the same.
        name, size = self._name("volume"), self.dice.choice([1, 5, 10, 20]) * 2**30 + next(self._serial)
        handle = name if self.dice.chance(0.85) else "shared"
        source = {"csi": {"driver": self.dice.choice([PLAIN, PLAIN, EBS, TRACKED]), "volumeHandle": handle}}
        spec = (
            {"storageClassName": storage_class, "capacity": {"storage": str(size)}, "accessModes": MODES}
            | source
            | spec
        )
        return _object("PersistentVolume", name, spec=spec, status={"phase": phase})

    def _spare(self):
        dice = self.dice
        optional = {
            "nodeAffinity": (0.95, self._affinity()),
            "volumeMode": (0.1, "Block"),
            "accessModes": (0.3, MODES[:1]),
            "volumeAttributesClassName": (0.05, "fast"),
            "claimRef": (0.05, {"namespace": "red", "name": "another"}),
        }
        storage_class, phase = (
            dice.choice(["local"] * 4 + ["zonal", "tracked"]),
            dice.choice(["Available"] * 9 + ["Released"]),
        )
        made = self._volume(storage_class, phase, **dice.fields(optional))
        made["metadata"]["labels"] = {"speed": dice.choice(["high", "low"])}
        return made | dice.fields({"isDeleted": (0.05, True)})

    def _bind(self, claim):
        dice, meta = self.dice, claim["metadata"]
        volume = self._volume("plain", "Bound", claimRef={"namespace": meta["namespace"], "name": meta["name"]})
        is_in_tree, name = dice.chance(0.2), volume["metadata"]["name"]
        if is_in_tree:
            del volume["spec"]["csi"]
            volume["spec"] |= dice.choice(
                [{"awsElasticBlockStore": {"volumeID": f"vol-{name}"}}, {"nfs": {"server": "s", "path": "/"}}]
            )
        if self._is_migrated or not is_in_tree:
            own = {"required": {"nodeSelectorTerms": [{"matchExpressions": [_in(EBS_ZONE, dice.some(ZONES, 1, 1))]}]}}
            volume["spec"] |= dice.fields(
                {"nodeAffinity": (0.4, dice.choice([own, self._affinity(), self._affinity()]))}
            )
            zones = "__".join(dice.some(ZONES, 1, 2)) + dice.choice([""] * 9 + ["____a"])
            region = dice.choice(["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"])
            volume["metadata"]["labels"] = dice.fields(
                {dice.choice([ZONE, BETA_ZONE]): (0.4, zones), region: (0.1, "north")}
            )
        claim["spec"]["volumeName"] = name
        meta["annotations"] |= dice.fields({"pv.kubernetes.io/bind-completed": (0.97, "yes")})
        claim |= dice.fields({"status": (0.02, {"phase": "Lost"})})
        self.objects += [volume] if dice.chance(0.97) else []
        if dice.chance(0.25):
            attacher = volume["spec"].get("csi", {"driver": EBS})["driver"]
            spec = {"attacher": attacher, "nodeName": dice.choice(NODES), "source": {"persistentVolumeName": name}}
            self.objects.append(_object("VolumeAttachment", self._name("attachment"), spec=spec))

    def _delay(self, claim):
        dice, meta, spec = self.dice, claim["metadata"], claim["spec"]
        optional = {
            "volumeMode": (0.08, "Block"),
            "selector": (0.2, {"matchLabels": {"speed": "high"}}),
            "volumeAttributesClassName": (0.04, "fast"),
        }
        spec |= dice.fields(optional)
        meta["annotations"] |= dice.fields(
            {
                "volume.kubernetes.io/selected-node": (0.08, dice.choice(NODES)),
                "volume.beta.kubernetes.io/storage-class": (0.06, dice.choice(list(DELAYED))),
            }
        )
        if dice.chance(0.12):
            reference = {"namespace": meta["namespace"], "name": meta["name"]} | dice.fields({"uid": (0.2, "earlier")})
            reserved = self._volume(
                spec["storageClassName"], "Available", claimRef=reference, nodeAffinity=self._affinity()
            )
            self.objects.append(reserved)

    def _claim(self, namespace, name):
        dice = self.dice
        spec = {
            "storageClassName": dice.choice([*DELAYED, "local", "local", "tracked"] * 4 + ["immediate", "absent"]),
            "accessModes": [dice.choice([*MODES, *MODES, "ReadWriteOncePod"])],
            "resources": {"requests": {"storage": dice.choice(["1Gi", "5Gi", "10Gi", "11G"])}},
        }
        claim = _object("PersistentVolumeClaim", name, namespace, spec=spec) | dice.fields({"isDeleted": (0.02, True)})
        claim["metadata"]["annotations"] = {}
        (self._bind if dice.chance(0.45) else self._delay)(claim)
        self.objects.append(claim)
        return claim

    def _inline(self):
        dice = self.dice
        name, mode = dice.choice(["one", "two"]), {"readOnly": dice.chance(0.5)}
        return dice.choice(
            [
                {"awsElasticBlockStore": {"volumeID": f"vol-{name}"} | mode},
                {"gcePersistentDisk": {"pdName": name} | mode},
                {"iscsi": {"iqn": f"iqn.2001-04.com.example:{name}", "targetPortal": "10.0.0.9:3260", "lun": 0} | mode},
                {"rbd": {"image": "one", "monitors": dice.some(["m1", "m2", "m3"], 1, 2)} | mode},
                {"csi": {"driver": PLAIN}},
            ]
        )

    def _claimed(self, pod, name, used):
        dice, namespace = self.dice, pod["metadata"]["namespace"]
        if dice.chance(0.15):
            if dice.chance(0.95):
                claim = self._claim(namespace, f"{pod['metadata']['name']}-{name}")
                # The scheduler fails outright on a node whose pod has another's ephemeral claim.
                claim["ownedBy"] = pod["metadata"]["name"] if "nodeName" in pod["spec"] or dice.chance(0.9) else None
            template = {"accessModes": MODES[:1], "resources": {"requests": {"storage": "1Gi"}}}
            return {"ephemeral": {"volumeClaimTemplate": {"spec": template}}}
        known = self._claims.setdefault(namespace, [])
        if (others := [each for each in known[:25] if each not in used]) and dice.chance(0.35):
            used.append(dice.choice(others))
        else:
            used.append(self._name("claim"))
            known.append(used[-1])
            if dice.chance(0.98):
                self._claim(namespace, used[-1])
        return {"persistentVolumeClaim": {"claimName": used[-1]}}

    def mount(self, pod):
        dice, used = self.dice, []
        names = [f"data{number}" for number in range(dice.choice([0, 0, 0, 0, 1, 1, 2, 3]))]
        volumes = [{"name": name} | self._claimed(pod, name, used) for name in names]
        pod["spec"]["volumes"] = volumes + ([{"name": "inline"} | self._inline()] if dice.chance(0.3) else [])
        return pod
