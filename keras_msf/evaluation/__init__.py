"""Measuring a model: accuracy and latency."""
