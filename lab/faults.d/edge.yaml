# edge: a DaemonSet outside kube-system, whose pod fails on any node that has the file /etc/edge/broken.
# Its pods are also where lab/faults tries each node's network from.
apiVersion: v1
kind: Namespace
metadata: {name: ingress}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: edge, namespace: ingress}
spec:
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge}}
    spec:
      terminationGracePeriodSeconds: 1
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      volumes: [{name: node, hostPath: {path: /etc/edge, type: DirectoryOrCreate}}]
      containers:
        - name: edge
          image: localhost/lab/busybox:1
          command:
            - sh
            - -c
            - |
              hostname >/tmp/index.html
              [ -e /node/broken ] || httpd -p 8080 -h /tmp
              until [ -e /node/broken ]; do sleep 1; done
              echo "fatal: the node lacks a module" >&2
              exit 1
          readinessProbe: {httpGet: {port: 8080}, periodSeconds: 2}
          volumeMounts: [{name: node, mountPath: /node, readOnly: true}]
