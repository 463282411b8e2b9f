"""Judges models and data. Only `scoring` sees the target's own label column."""
