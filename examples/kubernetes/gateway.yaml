# Two inline gateways that share their overrides through etcd, and also take clients beside the
# cluster. They need two Secrets, whose changes they follow without a restart:
#   rmqcore-gateway-tls     tls.crt, tls.key and ca.crt, valid for the name rmqcore-gateway
#   rmqcore-gateway-tokens  admin and client, each from `openssl rand -hex 32`
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rmqcore-gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: rmqcore-gateway}
  template:
    metadata:
      labels: {app: rmqcore-gateway}
    spec:
      # The pause before the stop, and then --drain-timeout.
      terminationGracePeriodSeconds: 40
      containers:
        - name: gateway
          image: rmqctl # Built from examples/gateway/Dockerfile.
          args:
            - gateway
            - --listen=0.0.0.0:8091
            - --upstream=rocketmq-proxy-0.rocketmq-proxy:8081,rocketmq-proxy-1.rocketmq-proxy:8081
            - --cert-file=/tls/tls.crt
            - --key-file=/tls/tls.key
            - --client-token-file=/tokens/client
            - --admin=0.0.0.0:8092
            - --admin-advertise=$(POD_IP):8092
            - --admin-cert-file=/tls/tls.crt
            - --admin-key-file=/tls/tls.key
            - --admin-token-file=/tokens/admin
            - --replica-ca-file=/tls/ca.crt
            - --replica-server-name=rmqcore-gateway
            - --etcd=etcd:2379
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: clients, containerPort: 8091}
            - {name: admin, containerPort: 8092}
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: HTTPS}
            initialDelaySeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: admin, scheme: HTTPS}
            periodSeconds: 2
          lifecycle:
            # The Service sends new connections here for a moment after the pod begins to stop.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            # Enough for 10,000 clients.
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: tokens, mountPath: /tokens, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: rmqcore-gateway-tls}
        - name: tokens
          secret: {secretName: rmqcore-gateway-tokens}
---
apiVersion: v1
kind: Service
metadata:
  name: rmqcore-gateway
spec:
  selector: {app: rmqcore-gateway}
  ports:
    - {name: clients, port: 8091, targetPort: clients}
---
# Operators need the admin port most when the upstream is down, and no pod is ready.
apiVersion: v1
kind: Service
metadata:
  name: rmqcore-gateway-admin
spec:
  selector: {app: rmqcore-gateway}
  publishNotReadyAddresses: true
  ports:
    - {name: admin, port: 8092, targetPort: admin}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rmqcore-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: rmqcore-gateway}
