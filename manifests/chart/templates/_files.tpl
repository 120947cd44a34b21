{{/* files/ holds links to the kustomize folders, so that no object is written twice. `helm package` resolves them. */}}

{{/* The text of files/PATH. Takes the root and PATH. */}}
{{- define "proxgate.file" -}}
  {{- $path := printf "files/%s" (index . 1) -}}
  {{- $advice := "Its files are symbolic links: install a packaged chart, or from a checkout that keeps links" -}}
  {{- (first .).Files.Get $path | required (printf "The chart lacks %s. %s" $path $advice) -}}
{{- end -}}

{{/* The objects in the files that a kustomization lists, in the release's namespace, as a JSON array. Takes the root and the folder. */}}
{{- define "proxgate.resources" -}}
  {{- $root := first . -}}
  {{- $folder := index . 1 -}}
  {{- $kustomization := include "proxgate.file" (list $root (printf "%s/kustomization.yaml" $folder)) | fromYaml -}}
  {{- $objects := list -}}
  {{- range $name := $kustomization.resources -}}
    {{- if not (hasPrefix "../" $name) -}}
      {{- $path := printf "%s/%s" $folder $name -}}
      {{- range regexSplit "(?m)^---\\s*$" (include "proxgate.file" (list $root $path)) -1 -}}
        {{- $object := fromYaml . -}}
        {{- with $object.Error }}{{ fail (printf "files/%s: %s" $path .) }}{{ end -}}
        {{- /* The release is stored in the namespace, so it cannot own it. */ -}}
        {{- if and $object (ne $object.kind "Namespace") }}{{ $objects = append $objects $object }}{{ end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $objects | replace "proxgate-system" $root.Release.Namespace -}}
{{- end -}}
