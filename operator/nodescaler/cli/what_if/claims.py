"""The volume claims of new pods."""

from nodescaler.cli.files.built_in import load
from nodescaler.cli.files.documents import Document, Json
from nodescaler.cli.seeing.picture import Picture


class Claims:
    def __init__(self, picture: Picture, default_class: str, given: dict[str, Document]) -> None:
        """`given` are the claims among the manifests, by `namespace/name`."""
        self._picture, self._default_class, self._given = picture, default_class, given

    def create_given(self, key: str) -> bool:
        return key not in self._given or self.create(self._given[key], key, self._given[key].body["spec"])

    def create(self, origin: Document, key: str, spec: Json, owner_uid: str = "") -> bool:
        """Whether the claim bears on where its pod runs. One that exists is left as it is."""
        tables = self._picture.cluster.live.tables
        if key in tables.claims:
            return True
        name = spec.get("storageClassName", self._default_class)
        if name not in tables.classes or not tables.classes[name].waits_for_pod:
            why = "binds at once" if name in tables.classes else "is not known"
            which = f"the StorageClass {name}" if name else "the default StorageClass"
            self._picture.note(f"{which} {why}, so its new volumes are taken to reach every node")
            return False
        namespace, _, claim = key.partition("/")
        owners = [{"controller": True, "uid": owner_uid}] if owner_uid else []
        metadata = {"name": claim, "namespace": namespace, "uid": key, "ownerReferences": owners}
        body = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata}
        load(self._picture.cluster, origin._replace(body=body | {"spec": spec | {"storageClassName": name}}))
        return True
