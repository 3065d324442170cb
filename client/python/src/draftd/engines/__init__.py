"""Adapters for inference engines, and what they share."""
