"""Costs of evicting a pod."""
