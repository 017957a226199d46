"""The groups of one AWS region: opening them, and finding them by their tags."""

from nodescaler.api.discovery import AwsSource
from nodescaler.api.providers import AwsSpec, EksNodeGroup, ProviderSpec
from nodescaler.providers.aws.group import Group
from nodescaler.providers.aws.provider import AwsProvider
from nodescaler.providers.aws.region import PAGE, Region
from nodescaler.providers.aws.tags import under
from nodescaler.providers.backend import Found

_MOST_FILTERS = 5
"""AWS only narrows the list; every tag is checked here."""


class AwsBackend:
    def __init__(self, region: str) -> None:
        self._region = Region(region)

    def open(self, spec: AwsSpec) -> AwsProvider:
        return AwsProvider(self._region, spec)

    async def discover(self, source: AwsSource) -> list[Found]:
        filters = [
            {"Name": f"tag:{key}", "Values": [value]} if value else {"Name": "tag-key", "Values": [key]}
            for key, value in source.tags.items()
        ]
        listed = await self._region.pages(
            "autoscaling:DescribeAutoScalingGroups",
            "AutoScalingGroups",
            Filters=filters[:_MOST_FILTERS],
            IncludeInstances=False,
            MaxRecords=PAGE,
        )
        return [self._found(group) for group in map(Group.parse, listed) if _matches(group, source)]

    async def close(self) -> None:
        await self._region.close()

    def _found(self, group: Group) -> Found:
        region, options = self._region.name, under(group.tags, "autoscaling-options")
        by_own_name = ProviderSpec(aws=AwsSpec(region=region, auto_scaling_group=group.name))
        if not group.eks_names:
            return Found(group.name, by_own_name, group.tags, options)
        cluster, name = group.eks_names
        by_eks_name = ProviderSpec(aws=AwsSpec(region=region, eks=EksNodeGroup(cluster=cluster, node_group=name)))
        return Found(name, by_eks_name, group.tags, options, aliases=(by_own_name,))


def _matches(group: Group, source: AwsSource) -> bool:
    return all(key in group.tags and value in ("", group.tags[key]) for key, value in source.tags.items())
