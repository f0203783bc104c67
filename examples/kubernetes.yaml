# Two replicas of outgate, and NetworkPolicies that make them the only exit for pods in this
# namespace with the label `egress: outgate`. The cluster's network plugin must enforce NetworkPolicy.
#
# Give those pods http_proxy and https_proxy = http://$(OUTGATE_SERVICE_HOST):3128, and start them after
# the Service exists. They get no DNS, because a resolver that forwards queries is a way out.
apiVersion: v1
kind: ConfigMap
metadata:
  name: outgate
data:
  policy.toml: |
    [network.domains]
    "**.example.com" = "allow"
    "ads.example.com" = "deny"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outgate
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: outgate }
  template:
    metadata:
      labels: { app: outgate }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 20 # longer than preStop and --drain together
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: outgate
          image: registry.example.com/outgate:0.1.0 # built from examples/Containerfile
          args:
            - serve
            - --config=/policy/policy.toml
            - --listen=0.0.0.0:3128
            - --allow-client=10.0.0.0/8 # your pod range
            - --admin=0.0.0.0:9128
            - --allow-admin=0.0.0.0/0 # probes come from the node; the NetworkPolicy limits the rest
            - --log=/dev/stdout
          ports:
            - { name: proxy, containerPort: 3128 }
            - { name: admin, containerPort: 9128 }
          readinessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
          lifecycle:
            # SIGTERM closes the listener at once, so first let the Service drop this pod.
            preStop:
              sleep: { seconds: 5 } # needs Kubernetes 1.30
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # No subPath, which would never see a changed ConfigMap.
            - { name: policy, mountPath: /policy, readOnly: true }
      volumes:
        - name: policy
          configMap: { name: outgate }
---
apiVersion: v1
kind: Service
metadata:
  name: outgate
spec:
  selector: { app: outgate }
  ports:
    - { name: proxy, port: 3128, targetPort: proxy }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: outgate-clients
spec:
  podSelector:
    matchLabels: { egress: outgate }
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: { app: outgate }
      ports:
        - { protocol: TCP, port: 3128 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: outgate
spec:
  podSelector:
    matchLabels: { app: outgate }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { egress: outgate }
      ports:
        - { protocol: TCP, port: 3128 }
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports:
        - { protocol: TCP, port: 9128 }
