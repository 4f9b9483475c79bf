"""Sampling on a Dask cluster."""
