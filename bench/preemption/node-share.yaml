# Lose the least work, counted in shares of the victim's node.
apiVersion: scheduler-extender/v1
kind: Policy
preemption:
  costs:
    - type: LostWork
