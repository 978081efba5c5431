"""Where the cluster comes from and where changes go: the API server, snapshots and Prometheus."""
