"""Triton kernels. The module that launches each gives its contract."""
