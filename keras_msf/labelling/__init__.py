"""Choosing which frames to label, and writing pre-labels for labelling tools."""
