"""Kinds of model, and the evaluation of one batch of any of them."""
