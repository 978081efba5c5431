apiVersion: scheduler-extender/v1
kind: Policy
filters:
  - {type: NodeConditions, refuse: [Ready=False, Ready=Unknown]}
scores:
  - {type: Taints}
  - {type: Resources}
scoreScale: Absolute
preemption:
  costs:
    - {type: Victims}
    - {type: LostWork}
