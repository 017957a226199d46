{{- if and .Values.clusterAPI.workloadKubeconfigSecret (or .Values.policies .Values.nodeGroups) }}
{{- fail "with clusterAPI.workloadKubeconfigSecret, apply policies and nodeGroups to the workload cluster instead" }}
{{- end }}
{{- range $kind, $specs := dict "AutoscalerPolicy" .Values.policies "NodeGroup" .Values.nodeGroups }}
{{- range $name, $spec := $specs }}
---
apiVersion: nodescaler.dev/v1alpha1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "nodescaler.labels" $ | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
