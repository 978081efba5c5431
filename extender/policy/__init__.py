"""The policy file: its schema, and loading it with messages that point at the line."""
