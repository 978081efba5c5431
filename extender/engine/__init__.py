"""Decisions: one code path for serving, explaining, testing and comparing. Nothing here waits."""
