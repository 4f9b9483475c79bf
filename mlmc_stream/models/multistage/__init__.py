"""Decisions over several stages, written as scalar Python and compiled."""

from mlmc_stream.models.multistage.model import Multistage

__all__ = ["Multistage"]
