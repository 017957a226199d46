"""The cheapest mix of nodes for a set of pods, as pure numbers: it knows nothing of Kubernetes."""

from nodescaler.planning.mix.floor import Fractional, fractional
from nodescaler.planning.mix.problem import Bin, Problem, pods_in
from nodescaler.planning.mix.search import solve

__all__ = ["Bin", "Fractional", "Problem", "fractional", "pods_in", "solve"]
