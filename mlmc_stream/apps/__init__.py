"""Bundled applications, and the problem document that names them."""
