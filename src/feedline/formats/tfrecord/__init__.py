"""TensorFlow's records, read and written without TensorFlow."""
