"""`extender test`: policy tests, in a file format that users keep."""
