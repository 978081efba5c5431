apiVersion: v2
name: scheduler-extender
description: Placement rules in YAML and CEL for the stock kube-scheduler
type: application
version: 0.2.0
appVersion: 0.2.0
# Sidecar containers, which order the start and the stop, are on from 1.29. The "-0" admits versions like v1.30.4-eks-a737599.
kubeVersion: ">=1.29.0-0"
keywords: [scheduler, extender, placement, preemption]
annotations:
  artifacthub.io/license: Apache-2.0
