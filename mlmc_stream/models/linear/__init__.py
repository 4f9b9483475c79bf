"""Multistage linear programmes with random data, solved on scenario trees."""

from mlmc_stream.models.linear.model import LinearStages

__all__ = ["LinearStages"]
