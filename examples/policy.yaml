# Applying the policy called `default` turns the operator on. Every field is optional.
apiVersion: nodescaler.dev/v1alpha1
kind: AutoscalerPolicy
metadata:
  name: default
spec:
  limits:
    pricePerHour: 10
  scaleDown:
    # Short and bold, so that there is something to watch. In production, keep the defaults: 10m, 10m and 10%.
    unneededTime: 5s
    delayAfterAdd: 5s
    maxDrains: 100%
