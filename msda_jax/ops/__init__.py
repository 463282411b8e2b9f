"""Pure kernels, each written for one domain: callers add `jit` and `vmap`."""
