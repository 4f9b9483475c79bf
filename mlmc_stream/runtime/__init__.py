"""The scheduler, worker processes and metrics."""
