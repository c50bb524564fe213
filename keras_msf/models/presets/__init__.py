"""The shipped presets, each with its card, and reading and writing presets."""
