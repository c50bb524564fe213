"""Decoding, encoding, drawing and finding image files."""
