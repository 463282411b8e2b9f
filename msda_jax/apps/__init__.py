"""Programs built on the interface."""
