"""What every adapter needs. It imports no engine, and no PyTorch."""
