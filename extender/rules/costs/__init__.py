"""Costs of evicting a pod."""

LIMIT = 1e18  # Of one victim's cost, so that no sum overflows.
