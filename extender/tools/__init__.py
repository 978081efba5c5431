"""What the operator's commands do. All of them decide with the engine that serves."""
