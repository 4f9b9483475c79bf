"""Reads CSV tables as people and spreadsheets save them, and names the cell that is wrong."""

from mlmc_stream.apps.tables.headers import read_dated_table, read_table
from mlmc_stream.apps.tables.lines import read_text
from mlmc_stream.apps.tables.table import Table, name_key

__all__ = ["Table", "name_key", "read_dated_table", "read_table", "read_text"]
