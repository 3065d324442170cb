"""How many draft tokens vLLM makes room for, and how many it verifies in each step."""
