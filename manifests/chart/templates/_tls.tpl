{{/* Where the certificate comes from, as JSON: `secretName`, `caBundle` unless cert-manager injects it, and `data` if the chart makes the Secret. */}}
{{- define "proxgate.tls" -}}
  {{- $given := .Values.tls -}}
  {{- if .Values.certManager.enabled -}}
    {{- if or $given.existingSecret $given.caBundle -}}
      {{- fail "tls.existingSecret and tls.caBundle need certManager.enabled=false" -}}
    {{- end -}}
    {{- dict "secretName" "proxgate-webhook-tls" | toJson -}}
  {{- else if or $given.existingSecret $given.caBundle -}}
    {{- $name := required "tls.caBundle needs tls.existingSecret, the Secret with tls.crt and tls.key" $given.existingSecret -}}
    {{- $ca := default "" $given.caBundle -}}
    {{- if or (not (contains "-----BEGIN CERTIFICATE-----" $ca)) (contains "PRIVATE KEY" $ca) -}}
      {{- fail "tls.caBundle must be the CA of tls.existingSecret: certificates in PEM, not in base64, and no key" -}}
    {{- end -}}
    {{- dict "secretName" $name "caBundle" (b64enc $ca) | toJson -}}
  {{- else -}}
    {{- /* Not the name that cert-manager's Secret has: that one stays behind, and Helm would refuse to take it over. */ -}}
    {{- $name := "proxgate-webhook-helm-tls" -}}
    {{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data -}}
    {{- if not $data -}}
      {{- $ca := genCA "proxgate CA" 3650 -}}
      {{- $serving := genSignedCert "proxgate" nil (list (printf "proxgate-webhook.%s.svc" .Release.Namespace)) 3650 $ca -}}
      {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $serving.Cert) "tls.key" (b64enc $serving.Key) -}}
    {{- end -}}
    {{- dict "secretName" $name "caBundle" (index $data "ca.crt") "data" $data | toJson -}}
  {{- end -}}
{{- end -}}

{{/* Has the API server trust the certificate, if this object makes it call proxgate. Takes the root, the object and the above. */}}
{{- define "proxgate.trust" -}}
  {{- $object := index . 1 -}}
  {{- $tls := index . 2 -}}
  {{- $callers := default list $object.webhooks -}}
  {{- with dig "spec" "conversion" "webhook" nil $object }}{{ $callers = list . }}{{ end -}}
  {{- range $callers -}}
    {{- if $tls.caBundle -}}
      {{- $_ := set .clientConfig "caBundle" $tls.caBundle -}}
    {{- else -}}
      {{- $inject := dict "cert-manager.io/inject-ca-from" (printf "%s/proxgate-webhook" (first $).Release.Namespace) -}}
      {{- $_ := merge $object.metadata (dict "annotations" $inject) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
