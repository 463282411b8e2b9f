"""Recordings, sound files and arrays of signals, as windows that are cut on demand."""
