"""Realistic faults of the engine. Importing a module enters its faults in `FAULTS`."""

from . import inputs, outputs, trees
from .injection import FAULTS, inject

__all__ = ["FAULTS", "inject", "inputs", "outputs", "trees"]
