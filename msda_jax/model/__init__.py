"""The fitted parts of a model. They are arrays that NumPy applies, so predicting needs no JAX."""
