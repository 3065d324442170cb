"""Makes vLLM verify trees, for the models and the requests where that is exact."""
