"""Reads and checks what users bring. It fits and trains nothing."""
