"""How a NodeGroup names its machines at each provider."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from nodescaler.api.base import Count, Duration, Model, rules

OBJECT_NAME = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"


class SimulatedSpec(Model):
    """Pretend machines, for test clusters. The operator must run with --allow-simulated."""

    boot_time: Duration = 5.0
    """How long a machine takes to register as a node."""
    stock: Count | None = None
    """The most machines that can be had; further ones fail as sold out. Unlimited if unset."""
    never_join: bool = False
    """Machines start but never register."""


class GrpcServer(Model):
    """A server of Cluster Autoscaler's external gRPC provider protocol."""

    address: str = Field(min_length=1, max_length=512)
    """The server, as host:port."""
    insecure: bool = False
    """Use plain text instead of TLS."""
    tls_secret: str | None = Field(None, max_length=253)
    """A Secret in the operator's namespace with ca.crt and, for mutual TLS, tls.crt and tls.key."""
    timeout: Duration = 30.0
    """The deadline of each call."""


class GrpcSpec(GrpcServer):
    """A group behind a server of Cluster Autoscaler's external gRPC provider protocol."""

    id: str = Field(min_length=1, max_length=1024)
    """The group's id at that server."""


class ClusterApiSpec(Model):
    """A scalable Cluster API object."""

    kind: Literal["MachineDeployment", "MachineSet", "MachinePool"] = "MachineDeployment"
    """The object's kind."""
    namespace: str = Field(pattern=OBJECT_NAME, max_length=63)
    """The object's namespace in the management cluster."""
    name: str = Field(pattern=OBJECT_NAME, max_length=253)
    """The object's name."""
    kubeconfig_secret: str | None = Field(None, max_length=253)
    """A Secret in the operator's namespace that holds the management cluster's kubeconfig."""


class EksNodeGroup(Model):
    """An EKS managed node group."""

    cluster: str = Field(min_length=1, max_length=100)
    """The EKS cluster's name."""
    node_group: str = Field(min_length=1, max_length=63)
    """The managed node group's name."""


class AwsSpec(Model):
    """An Auto Scaling group, or an EKS managed node group."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.autoScalingGroup) != has(self.eks)", "set exactly one of autoScalingGroup and eks")
        )
    )

    region: str = Field(min_length=1, max_length=32)
    """The AWS region."""
    auto_scaling_group: str | None = Field(None, min_length=1, max_length=255)
    """The Auto Scaling group's name."""
    eks: EksNodeGroup | None = None
    """An EKS managed node group, by its own name."""

    @model_validator(mode="after")
    def _one_group(self) -> Self:
        if (self.auto_scaling_group is None) == (self.eks is None):
            raise ValueError("set exactly one of autoScalingGroup and eks")
        return self


_KINDS = ("simulated", "grpc", "clusterAPI", "aws")
_ONE = "set exactly one of simulated, grpc, clusterAPI and aws"


def _same(field: str) -> str:
    """Spelled without CEL's optional fields, which releases before 1.29 lack."""
    new, old = f"self.{field}", f"oldSelf.{field}"
    if field == "clusterAPI.kind":
        return " == ".join(f"(has({each}) ? {each} : 'MachineDeployment')" for each in (new, old))
    return f"(has({new}) ? has({old}) && {new} == {old} : !has({old}))"


def _unchanged(kind: str, *fields: str) -> tuple[str, str]:
    same = " && ".join(_same(f"{kind}.{field}") for field in fields)
    message = f"provider.{kind} cannot be pointed at other machines: create another NodeGroup"
    return f"!has(self.{kind}) || !has(oldSelf.{kind}) || {same}", message


class ProviderSpec(Model):
    """Where the machines come from. Set exactly one; it cannot be changed later."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (f"[{', '.join(f'has(self.{kind})' for kind in _KINDS)}].exists_one(is_set, is_set)", _ONE),
            (
                " && ".join(f"has(self.{kind}) == has(oldSelf.{kind})" for kind in _KINDS),
                "the provider cannot be changed: create another NodeGroup",
            ),
            _unchanged("grpc", "id"),
            _unchanged("clusterAPI", "kind", "__namespace__", "name"),
            _unchanged("aws", "region", "autoScalingGroup", "eks"),
        )
    )

    simulated: SimulatedSpec | None = None
    """Pretend machines, for test clusters. The operator must run with --allow-simulated."""
    grpc: GrpcSpec | None = None
    """A group behind a server of Cluster Autoscaler's external gRPC provider protocol."""
    cluster_api: ClusterApiSpec | None = Field(None, alias="clusterAPI")
    """A Cluster API MachineDeployment, MachineSet or MachinePool."""
    aws: AwsSpec | None = None
    """An AWS Auto Scaling group or EKS managed node group."""

    @model_validator(mode="after")
    def _one_provider(self) -> Self:
        if len(self.to_json()) != 1:
            raise ValueError(_ONE)
        return self

    @property
    def kind(self) -> str:
        return next(iter(self.to_json()))
