"""`extender diff`: which recorded decisions a change of policy would alter."""
