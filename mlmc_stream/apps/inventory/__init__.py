"""Base-stock levels for a supply network with lead times and outages, under nested CVaR."""
