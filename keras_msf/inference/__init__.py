"""Running a model in any of its forms, scoring it, and serving it."""
