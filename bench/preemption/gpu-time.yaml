# Lose the least GPU time. Cores count for a little, or a task without a GPU would be free to evict at any age.
apiVersion: scheduler-extender/v1
kind: Policy
preemption:
  costs:
    - type: LostWork
      shareOf: {nvidia.com/gpu: 1, cpu: 200}
