"""What a network adds to Keras's `fit`."""
