"""Losses, metrics and the Ranger optimiser."""
