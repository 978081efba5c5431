"""A kube-scheduler extender. Its interface is the command, the routes and the files; no Python name is public."""

__version__ = "0.2.0"
