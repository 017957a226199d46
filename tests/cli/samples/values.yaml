autoDiscovery:
  clusterName: shop
autoscalingGroups:
  - name: Shop_Spot
    minSize: 0
    maxSize: 20
  - name: shop-steady
    minSize: 2
    maxSize: 10
awsRegion: eu-west-1
awsSecretAccessKey: not-to-be-shown
extraArgs:
  expander: priority,least-waste
  scale-down-unneeded-time: 5m
  skip-nodes-with-local-storage: false
  balance-similar-node-groups:
  v: 4
expanderPriorities:
  10: [".*"]
  50: [".*[Ss]pot.*"]
