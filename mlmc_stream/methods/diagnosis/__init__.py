"""A pilot run that measures a model's rates and names its faults."""
