"""A package for each inference engine, and two that they share."""
