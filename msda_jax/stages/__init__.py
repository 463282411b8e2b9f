"""Steps that several methods share. Each takes a list of requests and runs them as lanes."""
