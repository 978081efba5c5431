"""How much work preemption destroys under the real scheduler, with and without the extender."""
