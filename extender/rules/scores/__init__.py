"""Scores that a policy can list."""
