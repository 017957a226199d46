"""What one machine of a group costs for an hour, in US dollars (in yuan in China)."""

import asyncio
import json
from datetime import UTC, datetime
from functools import partial
from statistics import fmean

from nodescaler.providers.aws.launch import DAY, Launch
from nodescaler.providers.aws.region import Region
from nodescaler.providers.protocol import ProviderError

SPOT_LIFETIME = 900.0
MOST_TYPES = 10
"""A group that chooses by attributes may match hundreds of types; the smallest stand for all."""


async def hourly_price(region: Region, launch: Launch, zones: tuple[str, ...], windows: bool) -> float:
    """The mean over what AWS may choose: types, zones, and the shares of spot and on-demand."""
    names = [kind["InstanceType"] for kind in launch.types[:MOST_TYPES]]
    share, price = launch.on_demand_share, 0.0
    if share > 0:
        loads = {name: partial(_on_demand, region, name, windows) for name in names}
        lists = await asyncio.gather(*(region.fact(("on-demand", n, windows), DAY, load) for n, load in loads.items()))
        price += share * _mean([one for listed in lists for one in listed], "on-demand", names)
    if share < 1:
        by_place = await region.fact(("spot", windows, *names), SPOT_LIFETIME, partial(_spot, region, names, windows))
        price += (1 - share) * _mean([one for (_, zone), one in by_place.items() if zone in zones], "spot", names)
    return round(price, 6)


def _mean(prices: list[float], market: str, names: list[str]) -> float:
    if not prices:
        raise ProviderError(f"AWS lists no {market} price for {', '.join(names)}")
    return fmean(prices)


async def _on_demand(region: Region, name: str, windows: bool) -> list[float]:
    wanted = {
        "regionCode": region.name,
        "instanceType": name,
        "operation": "RunInstances:0002" if windows else "RunInstances",
        "tenancy": "Shared",
        "capacitystatus": "Used",
        "marketoption": "OnDemand",
    }
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
    products = await region.pages("pricing:GetProducts", "PriceList", ServiceCode="AmazonEC2", Filters=filters)
    prices = [
        float(amount)
        for product in products
        for term in json.loads(product).get("terms", {}).get("OnDemand", {}).values()
        for dimension in term.get("priceDimensions", {}).values()
        for amount in dimension.get("pricePerUnit", {}).values()
    ]
    return [price for price in prices if price > 0][:1]


async def _spot(region: Region, names: list[str], windows: bool) -> dict[tuple[str, str], float]:
    system = "Windows" if windows else "Linux/UNIX"
    history = await region.pages(
        "ec2:DescribeSpotPriceHistory",
        "SpotPriceHistory",
        InstanceTypes=names,
        ProductDescriptions=[system, f"{system} (Amazon VPC)"],
        StartTime=datetime.now(UTC),  # which gives the prices in force
    )
    history.sort(key=lambda entry: entry["Timestamp"])
    return {(entry["InstanceType"], entry["AvailabilityZone"]): float(entry["SpotPrice"]) for entry in history}
