"""`extender explain`: getting the engine's explanation, and putting it into words."""
