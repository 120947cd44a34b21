apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
kind: KamajiControlPlane
metadata:
  name: ${CLUSTER_NAME}
spec:
  version: ${KUBERNETES_VERSION}
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  dataStoreName: ${KAMAJI_DATASTORE:=default}
  network:
    serviceType: LoadBalancer
  addons:
    coreDNS: {}
    kubeProxy: {}
    # The API server is not on the workers' network, and needs a tunnel for logs, exec and webhooks.
    konnectivity: {}
