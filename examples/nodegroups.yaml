# Three kinds of machine. `simulated` needs no cloud: it works in any test cluster, under --allow-simulated.
# For real machines, name another provider and leave the rest as it is.
apiVersion: nodescaler.dev/v1alpha1
kind: NodeGroup
metadata:
  name: general
spec:
  minSize: 0
  maxSize: 20
  pricePerHour: 0.17
  provider:
    simulated: {bootTime: 3s}
  template:
    capacity: {cpu: 4, memory: 8Gi}
    allocatable: {cpu: 3920m, memory: 7Gi, pods: 58}
---
apiVersion: nodescaler.dev/v1alpha1
kind: NodeGroup
metadata:
  name: high-memory
spec:
  minSize: 0
  maxSize: 10
  pricePerHour: 0.5
  provider:
    simulated: {bootTime: 4s}
  template:
    capacity: {cpu: 8, memory: 64Gi}
    allocatable: {cpu: 7910m, memory: 61Gi, pods: 58}
---
apiVersion: nodescaler.dev/v1alpha1
kind: NodeGroup
metadata:
  name: gpu
spec:
  minSize: 0
  maxSize: 4
  pricePerHour: 1.01
  provider:
    simulated: {bootTime: 5s}
  template:
    capacity: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
    allocatable: {cpu: 3920m, memory: 14Gi, pods: 58}
    taints:
      - {key: nvidia.com/gpu, effect: NoSchedule}
