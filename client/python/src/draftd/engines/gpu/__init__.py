"""For engines that keep their tokens and caches in PyTorch tensors. It imports no engine."""
