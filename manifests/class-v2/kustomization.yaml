# The ClusterClass of the flavor shared-pools. Once it is released, a change to it takes a new name.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [class.yaml, templates.yaml]
