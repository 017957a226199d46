"""Which running nodes may go or be replaced, and in which order their pods leave."""

from nodescaler.planning.scale_down.memory import Memory
from nodescaler.planning.scale_down.scanning import plan_scale_down, scan

__all__ = ["Memory", "plan_scale_down", "scan"]
