apiVersion: v1
kind: ServiceAccount
metadata: {name: cluster-autoscaler, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cluster-autoscaler
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: cluster-autoscaler}
  template:
    metadata:
      labels: {app: cluster-autoscaler}
    spec:
      containers:
        - name: proxy
          image: proxy
          args: [--port=1]
        - name: main
          image: autoscaling/cluster-autoscaler:v1.34.0
          command:
            - ./cluster-autoscaler
            - --cloud-provider=aws
            - --nodes=0:20:Shop_Spot
            - --nodes=2:10:shop-steady
            - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/$(CLUSTER)
            - --expander=priority,least-waste
            - --scale-down-unneeded-time=5m0s
            - --skip-nodes-with-local-storage=false
            - --balance-similar-node-groups
            - --v=4
          env:
            - {name: AWS_REGION, value: eu-west-1}
            - {name: CLUSTER, value: shop}
            - {name: AWS_SECRET_ACCESS_KEY, value: not-to-be-shown}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-autoscaler-priority-expander
  namespace: kube-system
data:
  priorities: |-
    10:
      - .*
    50:
      - .*[Ss]pot.*
