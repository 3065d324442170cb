"""What the daemon is told of each request: its tokens, its grammar, and what it may share."""
