# The ClusterClass of the flavor cluster-class. clusterctl installs a class only if its name is new, so a change
# to it takes a new name.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [class.yaml, templates.yaml]
