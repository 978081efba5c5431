"""CEL expressions, and which fields each one reads."""
