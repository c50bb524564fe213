"""Exporting: the contract that every format follows, one target for each format, and the checks against Keras."""
