"""Filters that a policy can list."""
