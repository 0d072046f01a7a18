"""Tenon's fronts for libraries other than JAX. Import the one that you need, such as `tenon.torch`."""
