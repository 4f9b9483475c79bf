"""Portfolio weights with the least terminal or nested CVaR, after trading costs."""
