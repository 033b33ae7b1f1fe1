"""Compiling, caching and loading kernels, and the threads that run them."""
