apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata:
  name: ${CLUSTER_NAME}-control-plane
spec:
  version: ${KUBERNETES_VERSION}
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  infrastructureTemplate:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
    kind: ProxmoxMachineTemplate
    name: ${CLUSTER_NAME}-control-plane
    namespace: ${NAMESPACE}
  controlPlaneConfig:
    controlplane:
      generateType: controlplane
      talosVersion: ${TALOS_VERSION}
      strategicPatches:
        - |
          machine:
            install:
              disk: ${TALOS_INSTALL_DISK:=/dev/sda}
            network:
              interfaces:
                - deviceSelector: {physical: true}
                  vip:
                    ip: ${CONTROL_PLANE_ENDPOINT_IP}
            features:
              kubernetesTalosAPIAccess:
                enabled: true
                allowedRoles: ["os:reader"]
                allowedKubernetesNamespaces: [kube-system]
          cluster:
            externalCloudProvider:
              enabled: true
              manifests:
                - ${TALOS_CCM_MANIFEST_URL}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata:
  name: ${CLUSTER_NAME}-worker
spec:
  template:
    spec:
      generateType: worker
      talosVersion: ${TALOS_VERSION}
      strategicPatches:
        - |
          machine:
            install:
              disk: ${TALOS_INSTALL_DISK:=/dev/sda}
          cluster:
            externalCloudProvider:
              enabled: true
