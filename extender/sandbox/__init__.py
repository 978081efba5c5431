"""A real Kubernetes control plane on loopback, for `extender sandbox` and for the tests."""
