"""Classes, sizes, decoding, scoring and drawing. Nothing here imports TensorFlow or Keras."""
