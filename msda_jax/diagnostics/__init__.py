"""Judges models and data. Only `scoring` sees target labels."""
