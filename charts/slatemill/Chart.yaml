apiVersion: v2
name: slatemill
description: Batch MapReduce jobs and stateful streams as Kubernetes resources
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
