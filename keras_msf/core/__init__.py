"""Errors, classes, frames, depth, storage and logging. Nothing here imports TensorFlow or Keras."""
