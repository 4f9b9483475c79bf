"""Stochastic differential equations, written as scalar Python and compiled."""

from mlmc_stream.models.sde.model import SDE
from mlmc_stream.models.sde.tracks import Maximum, Minimum, Survival

__all__ = ["SDE", "Maximum", "Minimum", "Survival"]
