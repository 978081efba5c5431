"""The preempt verb: which of the scheduler's victims may go, which go first, and who could go instead."""
