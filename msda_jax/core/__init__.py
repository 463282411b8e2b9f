"""What every layer shares: the problem, columns, settings and errors. Nothing here imports JAX."""
