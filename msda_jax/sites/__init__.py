"""What a source does at home, and all that leaves it."""
