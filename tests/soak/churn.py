"""Rounds of work in which no name, shape, label, owner or group comes twice."""

import asyncio

from nodescaler.api.base import path
from tests.support.looking import bound, nodes
from tests.support.objects import deployment, group, policy
from tests.support.waiting import eventually

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
HASTY = {"unneededTime": "1s", "delayAfterAdd": "0s", "delayAfterFailure": "1s", "keepReplicasApart": False}
SETTINGS = (policy(scaleDown=HASTY | {"maxDrains": "100%"}), group("lasting", labels={"team": "lasting"}, minSize=1))
PATIENCE = 180
TEAMS = 3


async def one_round(client, operator, number):
    """It ends with the cluster as it began, so that samples can be compared."""

    async def are_forgotten():
        return "team-" not in (await operator.get("/metrics"))[1]

    await asyncio.gather(*(_one_team(client, number * TEAMS + each) for each in range(TEAMS)))
    await eventually(are_forgotten, PATIENCE, interval=1)


async def _one_team(client, number):
    """A team gets a new group and two nodes, is drained onto one, and leaves. Its guests use the group that lasts."""
    team = f"team-{number}"

    async def start(role, count, cpu, selector=team):
        name = f"{team}-{role}"
        memory = f"{2**26 + number * 4096}"
        await client.create(DEPLOYMENTS, deployment(name, count, cpu, memory, nodeSelector={"team": selector}))
        return name

    async def run(role, count, cpu, selector=team):
        name = await start(role, count, cpu, selector)
        await eventually(lambda: bound(client, name, count), PATIENCE, interval=1)

    async def shrinks_to(count):
        async def has_shrunk():
            return sum(node["metadata"]["labels"]["team"] == team for node in await nodes(client)) <= count

        await eventually(has_shrunk, PATIENCE, interval=1)

    async def stop(*roles):
        for role in roles:
            await client.delete(f"{DEPLOYMENTS}/{team}-{role}")

    await client.create(path("nodegroups"), group(team, labels={"team": team}))
    await start("hopeless", 2, cpu=100 + number)
    await run("large", 2, cpu="2500m")
    await run("small", 2, cpu="1")
    await run("guests", 12, cpu="10m", selector="lasting")
    await stop("large")
    await shrinks_to(1)
    await stop("small", "hopeless", "guests")
    await shrinks_to(0)
    await client.delete(path("nodegroups", team))
