"""The long-running service: durable jobs behind HTTP, and its client."""
