"""Encoders, backbones and steps: all of a model that needs JAX."""
