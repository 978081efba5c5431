"""The load test: sends recorded calls to any extender, and reports how long they took."""
