"""The loss, metrics, optimiser and recipes, and runs that put them through `model.fit`."""
