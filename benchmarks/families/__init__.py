"""Models that test the default solver beyond its first workloads, sized by the peers' times.

Unless a docstring says otherwise, states are numbered in C order of the parts that it lists.
"""

from benchmarks.families.investment import firm, maintenance, projects
from benchmarks.families.networks import admission, epidemic, roads, weeds
from benchmarks.families.stocks import airline, battery, perishable, reservoir, sourcing

__all__ = [
    "admission",
    "airline",
    "battery",
    "epidemic",
    "firm",
    "maintenance",
    "perishable",
    "projects",
    "reservoir",
    "roads",
    "sourcing",
    "weeds",
]
