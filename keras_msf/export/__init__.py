"""SavedModel and TFLite files, checked against the Keras model."""
