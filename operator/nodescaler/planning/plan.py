"""A whole plan in one call. The operator runs the same steps, with scale-down in slices beside the rest."""

from typing import NamedTuple

from nodescaler.planning.health import assess_health
from nodescaler.planning.repair import plan_repairs
from nodescaler.planning.results import Health, Repair, ScaleDown, ScaleUp
from nodescaler.planning.scale_down import plan_scale_down
from nodescaler.planning.scale_up import plan_scale_up
from nodescaler.planning.situation import Situation


class Plan(NamedTuple):
    health: Health
    repairs: list[Repair]
    scale_up: ScaleUp
    scale_down: ScaleDown


def plan(situation: Situation) -> Plan:
    health = assess_health(situation)
    repairs = plan_repairs(situation, health)
    scale_up, after = plan_scale_up(situation, health)
    return Plan(health, repairs, scale_up, plan_scale_down(situation, health, after))
