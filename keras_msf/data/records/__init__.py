"""A records folder: its manifest, its codec, and reading it."""
