"""`msf train` and its parts: recipes, the run directory, the feature cache, and several devices."""
