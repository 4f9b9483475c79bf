"""Multilevel Newton: pooled gradients, curvature from common noise, and a bound on the gap."""
