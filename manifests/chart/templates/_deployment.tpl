{{/* Puts the values into the Deployment. Takes the root, the Deployment, the certificate's Secret and the configuration's text. */}}
{{- define "proxgate.deployment" -}}
  {{- $root := first . -}}
  {{- $values := $root.Values -}}
  {{- $spec := (index . 1).spec -}}
  {{- $pod := $spec.template.spec -}}
  {{- $container := first $pod.containers -}}
  {{- $_ := set $spec "replicas" $values.replicas -}}

  {{- /* The configuration is read at the start only. */ -}}
  {{- $annotations := dict "checksum/config" (sha256sum (index . 3)) -}}
  {{- $_ = merge $spec.template.metadata (dict "annotations" $annotations) -}}
  {{- $_ = merge $spec.template.metadata (dict "annotations" $values.podAnnotations "labels" $values.podLabels) -}}

  {{- range $key := list "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" -}}
    {{- with index $values $key }}{{ $_ = set $pod $key . }}{{ end -}}
  {{- end -}}
  {{- with $values.tolerations }}{{ $_ = set $pod "tolerations" (concat $pod.tolerations .) }}{{ end -}}
  {{- range $pod.volumes -}}
    {{- if eq .name "tls" }}{{ $_ = set .secret "secretName" (index $ 2) }}{{ end -}}
  {{- end -}}

  {{- $repository := required "Set image.repository to where you pushed the image. Only a packaged chart has a default" $values.image.repository -}}
  {{- $_ = set $container "image" (printf "%s:%s" $repository (default $root.Chart.AppVersion $values.image.tag)) -}}
  {{- with $values.image.pullPolicy }}{{ $_ = set $container "imagePullPolicy" . }}{{ end -}}
  {{- with $values.resources }}{{ $_ = mergeOverwrite $container.resources . }}{{ end -}}
  {{- with $values.extraEnv }}{{ $_ = set $container "env" (concat (default list $container.env) .) }}{{ end -}}
  {{- $_ = set (first $container.envFrom).secretRef "name" $values.credentialsSecret -}}

  {{- $args := $container.args -}}
  {{- if eq $values.mode "guard" }}{{ $args = append $args "--mode=guard" }}{{ end -}}
  {{- with $values.clientCA.configMap -}}
    {{- $args = append $args "--client-ca=/etc/proxgate/client-ca/ca.crt" -}}
    {{- $mount := dict "name" "client-ca" "mountPath" "/etc/proxgate/client-ca" "readOnly" true -}}
    {{- $_ = set $container "volumeMounts" (append $container.volumeMounts $mount) -}}
    {{- $_ = set $pod "volumes" (append $pod.volumes (dict "name" "client-ca" "configMap" (dict "name" .))) -}}
  {{- end -}}
  {{- $_ = set $container "args" (concat $args (default list $values.extraArgs)) -}}
{{- end -}}
