"""The `mlmc-stream` command."""
