"""A run directory: the callback that keeps it, its checkpoint and its charts."""
