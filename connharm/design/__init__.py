"""From a table of scans to the numbers that a model is fitted on."""

from connharm.design.coding import Coding
from connharm.design.columns import people_of, rows_where
from connharm.design.matrix import Design
from connharm.design.ranges import Ranges

__all__ = ["Coding", "Design", "Ranges", "people_of", "rows_where"]
