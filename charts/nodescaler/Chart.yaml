apiVersion: v2
name: nodescaler
description: A Kubernetes node autoscaler that buys the cheapest mix of nodes and explains every decision
type: application
version: 0.1.0
appVersion: 0.1.0
