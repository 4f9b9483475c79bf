"""Compiled building blocks: random numbers, elementary functions, moments."""
