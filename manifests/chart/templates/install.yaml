{{- /* The objects of the kustomize install, changed as the values ask. */ -}}
{{- $folders := list "base" .Values.mode -}}
{{- if .Values.certManager.enabled }}{{ $folders = append $folders "certs" }}{{ end -}}
{{- if .Values.monitoring.enabled }}{{ $folders = append $folders "options/monitoring" }}{{ end -}}
{{- if .Values.networkPolicy.apiServerCIDRs }}{{ $folders = append $folders "options/network-policy" }}{{ end -}}
{{- $objects := list -}}
{{- range $folders -}}
  {{- $objects = concat $objects (include "proxgate.resources" (list $ .) | fromJsonArray) -}}
{{- end -}}

{{- $config := include "proxgate.file" (list . "base/config.yaml") -}}
{{- with .Values.config }}{{ $config = printf "%s\n" (toYaml .) }}{{ end -}}
{{- $metadata := dict "name" "proxgate-config" "namespace" .Release.Namespace -}}
{{- $objects = append $objects (dict "apiVersion" "v1" "kind" "ConfigMap" "metadata" $metadata "data" (dict "config.yaml" $config)) -}}

{{- $tls := include "proxgate.tls" . | fromJson -}}
{{- with $tls.data -}}
  {{- $metadata := dict "name" $tls.secretName "namespace" $.Release.Namespace -}}
  {{- $objects = append $objects (dict "apiVersion" "v1" "kind" "Secret" "metadata" $metadata "type" "kubernetes.io/tls" "data" .) -}}
{{- end -}}

{{- /* Deleting a CRD deletes its objects. These hold back Helm, Argo CD, and Flux where it applies a rendered chart. */ -}}
{{- $keep := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Delete=false,Prune=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled"
-}}
{{- $kustomization := include "proxgate.file" (list . (printf "%s/kustomization.yaml" .Values.mode)) | fromYaml -}}

{{- range $object := $objects -}}
  {{- range $kustomization.labels }}{{ $_ := merge $object.metadata (dict "labels" (deepCopy .pairs)) }}{{ end -}}
  {{- include "proxgate.trust" (list $ $object $tls) -}}
  {{- if eq .kind "CustomResourceDefinition" -}}
    {{- $_ := merge .metadata (dict "annotations" (deepCopy $keep)) -}}
  {{- else if eq .kind "Deployment" -}}
    {{- include "proxgate.deployment" (list $ $object $tls.secretName $config) -}}
  {{- else if eq .kind "NetworkPolicy" -}}
    {{- $peers := list -}}
    {{- range $.Values.networkPolicy.apiServerCIDRs }}{{ $peers = append $peers (dict "ipBlock" (dict "cidr" .)) }}{{ end -}}
    {{- $_ := set (first .spec.ingress) "from" $peers -}}
  {{- else if hasPrefix "monitoring.coreos.com/" .apiVersion -}}
    {{- with $.Values.monitoring.labels }}{{ $_ := merge $object.metadata (dict "labels" (deepCopy .)) }}{{ end -}}
  {{- end }}
---
{{ toYaml $object }}
{{- end }}
