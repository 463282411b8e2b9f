"""Reads and checks what users bring."""
