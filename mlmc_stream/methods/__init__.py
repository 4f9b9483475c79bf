"""Estimators and optimisers: state machines that ask for batches and are told moments."""
