"""Errors, input checks, progress and storage: the layer under every other."""
