apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: proxgate-v1
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxClusterTemplate, name: proxgate-v1}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: proxgate-v1}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxMachineTemplate, name: proxgate-v1}
  workers:
    machineDeployments:
      - class: worker
        bootstrap:
          templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: proxgate-v1}
        infrastructure:
          templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxMachineTemplate, name: proxgate-v1}

  variables:
    - name: credentialsSecret
      required: true
      schema:
        openAPIV3Schema: {type: string, description: The Secret with the Proxmox token.}
    - name: allowedNodes
      required: true
      schema:
        openAPIV3Schema: {type: array, items: {type: string}, default: [], description: The Proxmox nodes to use.}
    - name: controlPlaneEndpoint
      required: true
      schema:
        openAPIV3Schema:
          type: object
          required: [host]
          properties:
            host: {type: string, format: ipv4, description: A free address for kube-vip to announce.}
    - name: vipInterface
      required: true
      schema:
        openAPIV3Schema:
          type: string
          pattern: ^[A-Za-z0-9._-]*$
          default: ""
          description: The guest's interface for that address. Empty is the one with the default route.
    - name: ipv4Config
      required: true
      schema:
        openAPIV3Schema:
          type: object
          description: The nodes' addresses.
          required: [addresses, prefix, gateway]
          properties:
            addresses: {type: array, items: {type: string}}
            prefix: {type: integer}
            gateway: {type: string}
    - name: dnsServers
      required: true
      schema:
        openAPIV3Schema: {type: array, items: {type: string}, minItems: 1}
    - name: sshAuthorizedKeys
      required: true
      schema:
        openAPIV3Schema: {type: array, items: {type: string}, minItems: 1, description: Public keys for root.}
    - name: machine
      required: true
      schema:
        openAPIV3Schema:
          type: object
          description: The VM. The control plane and each MachineDeployment may override it.
          required: [sourceNode, templateID]
          properties:
            sourceNode: {type: string}
            templateID: {type: integer}
            numSockets: {type: integer, default: 2}
            numCores: {type: integer, default: 4}
            memoryMiB: {type: integer, default: 16384}
            bootDisk: {type: string, default: scsi0}
            bootDiskGb: {type: integer, default: 100}
            bridge: {type: string, default: vmbr0}

  patches:
    - name: cluster
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
            kind: ProxmoxClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/credentialsRef/name
              valueFrom: {variable: credentialsSecret}
            - op: add
              path: /spec/template/spec/allowedNodes
              valueFrom: {variable: allowedNodes}
            - op: add
              path: /spec/template/spec/controlPlaneEndpoint/host
              valueFrom: {variable: controlPlaneEndpoint.host}
            - op: add
              path: /spec/template/spec/ipv4Config
              valueFrom: {variable: ipv4Config}
            - op: add
              path: /spec/template/spec/dnsServers
              valueFrom: {variable: dnsServers}
    - name: machine
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
            kind: ProxmoxMachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass: {names: [worker]}
          jsonPatches:
            - op: add
              path: /spec/template/spec/sourceNode
              valueFrom: {variable: machine.sourceNode}
            - op: add
              path: /spec/template/spec/templateID
              valueFrom: {variable: machine.templateID}
            - op: add
              path: /spec/template/spec/numSockets
              valueFrom: {variable: machine.numSockets}
            - op: add
              path: /spec/template/spec/numCores
              valueFrom: {variable: machine.numCores}
            - op: add
              path: /spec/template/spec/memoryMiB
              valueFrom: {variable: machine.memoryMiB}
            - op: add
              path: /spec/template/spec/disks/bootVolume/disk
              valueFrom: {variable: machine.bootDisk}
            - op: add
              path: /spec/template/spec/disks/bootVolume/sizeGb
              valueFrom: {variable: machine.bootDiskGb}
            - op: add
              path: /spec/template/spec/network/networkDevices/0/bridge
              valueFrom: {variable: machine.bridge}
    - name: kubeadm
      definitions:
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources:
              machineDeploymentClass: {names: [worker]}
          jsonPatches:
            - op: add
              path: /spec/template/spec/users
              valueFrom:
                template: '[{"name": "root", "sshAuthorizedKeys": {{ .sshAuthorizedKeys | toJson }}}]'
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/users
              valueFrom:
                template: '[{"name": "root", "sshAuthorizedKeys": {{ .sshAuthorizedKeys | toJson }}}]'
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/files
              valueFrom:
                template: |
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
                              - {name: address, value: "{{ .controlPlaneEndpoint.host }}"}
                              - {name: port, value: "6443"}
                              - {name: vip_interface, value: "{{ .vipInterface }}"}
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
