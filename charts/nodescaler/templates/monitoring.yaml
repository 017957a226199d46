{{- $metadata := include "nodescaler.metadata" . }}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ merge (fromYaml $metadata) (pick . "labels") | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "nodescaler.selector" $ | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .interval }}}
{{- end }}
{{- end }}
{{- with .Values.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ merge (fromYaml $metadata) (pick . "labels") | toJson }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "name" (print (include "nodescaler.name" $) "-dashboard")) (fromYaml $metadata) (pick . "labels") | toJson }}
data:
  nodescaler.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
