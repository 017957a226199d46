"""The part of a policy that adopts groups from a provider."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from nodescaler.api.base import Model, rules
from nodescaler.api.nodegroup import GroupSettings
from nodescaler.api.providers import OBJECT_NAME, GrpcServer

_ONE = "set exactly one of aws, clusterAPI and grpc"


class AwsSource(Model):
    """The Auto Scaling groups of one region that carry some tags."""

    region: str = Field(min_length=1, max_length=32)
    """The AWS region."""
    tags: dict[str, str] = Field(min_length=1, max_length=16)
    """A group must have all of these, such as k8s.io/cluster-autoscaler/enabled. An empty value stands for any."""


class ClusterApiSource(Model):
    """The Cluster API objects of one cluster that carry Cluster Autoscaler's maximum size annotation."""

    cluster_name: str = Field(min_length=1, max_length=63)
    """The Cluster whose nodes this operator scales."""
    namespace: str | None = Field(None, pattern=OBJECT_NAME, max_length=63)
    """That Cluster's namespace in the management cluster. All are searched if unset."""
    labels: dict[str, str] = Field(default_factory=dict, max_length=16)
    """An object must have all of these labels."""
    kubeconfig_secret: str | None = Field(None, max_length=253)
    """A Secret in the operator's namespace that holds the management cluster's kubeconfig."""


class Match(Model):
    """Selects groups. All that is set must hold, so an empty one selects every group."""

    name: str = Field("*", min_length=1, max_length=1024)
    """The group's name at the provider. * stands for any text and ? for one character."""
    tags: dict[str, str] = Field(default_factory=dict, max_length=16)
    """AWS tags, a Cluster API object's labels or a gRPC template's labels. A value is a pattern; empty is any."""

    def selects(self, name: str, tags: Mapping[str, str]) -> bool:
        tagged = all(key in tags and fnmatchcase(tags[key], value or "*") for key, value in self.tags.items())
        return tagged and fnmatchcase(name, self.name)


class Override(Model):
    """Settings for some of the discovered groups."""

    match: Match = Match()
    """The groups that this is for. All of them if unset."""
    spec: GroupSettings
    """Any field of a NodeGroup's spec but its provider. Maps merge with what is there; lists replace it."""


class Discovery(Model):
    """Adopts groups from a provider. Each becomes a NodeGroup that follows its source."""

    model_config = ConfigDict(
        json_schema_extra=rules(("[has(self.aws), has(self.clusterAPI), has(self.grpc)].exists_one(s, s)", _ONE))
    )

    aws: AwsSource | None = None
    """Auto Scaling groups and EKS managed node groups, by their tags."""
    cluster_api: ClusterApiSource | None = Field(None, alias="clusterAPI")
    """Cluster API objects, by Cluster Autoscaler's size annotations."""
    grpc: GrpcServer | None = None
    """Every group that a gRPC provider lists."""
    exclude: list[Match] = Field(default_factory=list, max_length=64)
    """Groups that any of these selects are not adopted."""
    overrides: list[Override] = Field(default_factory=list, max_length=32)
    """Applied in order over what the provider says, so a later one wins."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.aws, self.cluster_api, self.grpc)) != 1:
            raise ValueError(_ONE)
        return self

    @property
    def source(self) -> AwsSource | ClusterApiSource | GrpcServer:
        source = self.aws or self.cluster_api or self.grpc
        assert source
        return source
