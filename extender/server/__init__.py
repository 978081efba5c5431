"""The HTTP service and what keeps it running."""
