apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: ${CLUSTER_NAME}-control-plane
spec:
  version: ${KUBERNETES_VERSION}
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: ProxmoxMachineTemplate
        name: ${CLUSTER_NAME}-control-plane
  kubeadmConfigSpec:
    users:
      - name: root
        sshAuthorizedKeys: "[${VM_SSH_KEYS}]" # release.sh takes the quotes off
    initConfiguration:
      nodeRegistration:
        kubeletExtraArgs:
          - name: provider-id
            value: proxmox://'{{ ds.meta_data.instance_id }}'
    joinConfiguration:
      nodeRegistration:
        kubeletExtraArgs:
          - name: provider-id
            value: proxmox://'{{ ds.meta_data.instance_id }}'
    preKubeadmCommands:
      # On the first node, admin.conf has no rights until the endpoint that kube-vip provides is up.
      - >-
        test ! -f /run/kubeadm/kubeadm.yaml ||
        sed -i '/hostPath/s/admin.conf/super-admin.conf/' /etc/kubernetes/manifests/kube-vip.yaml
    files:
      - path: /etc/kubernetes/manifests/kube-vip.yaml
        owner: root:root
        content: |
          apiVersion: v1
          kind: Pod
          metadata: {name: kube-vip, namespace: kube-system}
          spec:
            hostNetwork: true
            hostAliases:
              - {ip: 127.0.0.1, hostnames: [kubernetes]}
            containers:
              - name: kube-vip
                image: ghcr.io/kube-vip/kube-vip:v1.0.4
                args: [manager]
                env:
                  - {name: address, value: "${CONTROL_PLANE_ENDPOINT_IP}"}
                  - {name: port, value: "6443"}
                  - {name: vip_interface, value: ${VIP_NETWORK_INTERFACE:=""}}
                  - {name: vip_subnet, value: "32"}
                  - {name: vip_arp, value: "true"}
                  - {name: cp_enable, value: "true"}
                  - {name: cp_namespace, value: kube-system}
                  - {name: vip_leaderelection, value: "true"}
                  - {name: vip_leaseduration, value: "15"}
                  - {name: vip_renewdeadline, value: "10"}
                  - {name: vip_retryperiod, value: "2"}
                securityContext:
                  capabilities: {add: [NET_ADMIN, NET_RAW]}
                volumeMounts:
                  - {name: kubeconfig, mountPath: /etc/kubernetes/admin.conf}
            volumes:
              - name: kubeconfig
                hostPath: {path: /etc/kubernetes/admin.conf, type: FileOrCreate}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-control-plane
