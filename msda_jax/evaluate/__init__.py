"""Judges models and data, without the target's own label column."""
