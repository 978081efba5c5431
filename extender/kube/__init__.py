"""Kubernetes semantics as pure functions and small records."""
