"""Build the kernels that run a plan: forwards, backwards, along a path, and over densities."""
