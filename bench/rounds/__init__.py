"""Three rounds of programs, each written to find cliffs and timed before Tenon was tuned for it.

race.py --suite rounds --size gpu --peer cuda --only third/
"""

from workloads import Maker

from rounds import first, second, third
from rounds.table import TOLERANCES, WORKLOADS

__all__ = ["WORKLOADS", "Maker", "first", "second", "third", "tolerance"]


def tolerance(name: str, dtype: str) -> float:
    return TOLERANCES[name]
