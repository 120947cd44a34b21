# The default flavor with IPv6 beside IPv4, for nodes, pods and services.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../default]
patches:
  - target: {kind: Cluster}
    patch: |
      - op: add
        path: /spec/clusterNetwork/pods/cidrBlocks/-
        value: ${POD_IPV6_CIDR:=fd00:10:244::/56}
      - op: add
        path: /spec/clusterNetwork/services/cidrBlocks/-
        value: ${SERVICE_IPV6_CIDR:=fd00:10:96::/112}
  - target: {kind: ProxmoxCluster}
    patch: |
      - op: add
        path: /spec/ipv6Config
        value:
          addresses: ${NODE_IPV6_RANGES}
          prefix: ${IPV6_PREFIX}
          gateway: ${IPV6_GATEWAY}
  # Unless it is told both, a kubelet reports one address.
  - target: {kind: KubeadmControlPlane}
    patch: |
      - op: add
        path: /spec/kubeadmConfigSpec/initConfiguration/nodeRegistration/kubeletExtraArgs/-
        value: {name: node-ip, value: "{{ ds.meta_data.node_ips }}"}
      - op: add
        path: /spec/kubeadmConfigSpec/joinConfiguration/nodeRegistration/kubeletExtraArgs/-
        value: {name: node-ip, value: "{{ ds.meta_data.node_ips }}"}
  - target: {kind: KubeadmConfigTemplate}
    patch: |
      - op: add
        path: /spec/template/spec/joinConfiguration/nodeRegistration/kubeletExtraArgs/-
        value: {name: node-ip, value: "{{ ds.meta_data.node_ips }}"}
