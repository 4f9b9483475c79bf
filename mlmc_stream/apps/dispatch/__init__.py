"""Day-ahead dispatch of a power grid under uncertain wind, sun and load."""
