#!/usr/bin/env bash
# Packages the Helm chart, with its links resolved and REPOSITORY as its default image. Needs only helm.
set -euo pipefail

if [[ $# -lt 1 || $# -gt 2 || ! $1 =~ ^[A-Za-z0-9][A-Za-z0-9._/:-]*$ || ${1##*/} == *:* ]]; then
  echo "usage: $0 REPOSITORY [DIR]    without a tag, such as: $0 registry.example.com/proxgate dist" >&2
  exit 2
fi
chart=$(dirname "$0")/chart
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

cp -RL "$chart" "$copy/proxgate"
sed "s|^  repository: \"\"\$|  repository: \"$1\"|" "$chart/values.yaml" >"$copy/proxgate/values.yaml"
helm package "$copy/proxgate" --destination "${2:-dist}"
