# A cluster of the class in class.yaml. Its range runs into the cluster blue's, and its storage is mistyped.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: green
spec:
  topology:
    classRef: {name: tenant}
    version: v1.34.3
    controlPlane: {replicas: 3}
    variables:
      - {name: endpoint, value: 10.10.0.11}
      - {name: range, value: 10.10.0.150-10.10.0.170}
      - {name: storage, value: cehp}
