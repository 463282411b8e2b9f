"""The scan loop and the losses that it minimises."""
