# Replicas of the gateway, which decide through the workers. Callers use http://signalbox-gateway:8080/v1.
# Its /metrics needs an operator's key, so give Prometheus one as a bearer token.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: signalbox-gateway
spec:
  replicas: 2
  selector:
    matchLabels: { app: signalbox-gateway }
  template:
    metadata:
      labels: { app: signalbox-gateway }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would add variables whose names begin with SIGNALBOX_.
      terminationGracePeriodSeconds: 40 # for the pause before SIGTERM, the 25 s drain, and the last signals
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gateway
          image: signalbox
          # An empty host is every address, in IPv4 and IPv6.
          args: ["serve", "--kafka", "--manifest", "/etc/signalbox/signalbox.toml", "--upstream", "$(UPSTREAM)", "--host", ""]
          env:
            - { name: UPSTREAM, value: "https://api.openai.com/v1" }
          envFrom:
            - configMapRef: { name: signalbox-connection }
            - secretRef: { name: signalbox }
            - secretRef: { name: signalbox-gateway }
          ports:
            - { name: http, containerPort: 8080 }
          lifecycle:
            preStop: # The Service sends requests for a moment after a pod is told to stop, and they would get a 503.
              exec: { command: ["sleep", "5"] }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 2Gi } # Open requests' bodies alone may take 512 MiB.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: manifest, mountPath: /etc/signalbox, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: manifest, configMap: { name: signalbox-manifest } }
        - { name: scratch, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: signalbox-gateway
spec:
  selector: { app: signalbox-gateway }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: signalbox-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: signalbox-gateway }
