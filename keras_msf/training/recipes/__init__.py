"""Recipes: the settings of `msf train`, and the model that they describe."""
