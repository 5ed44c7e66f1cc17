apiVersion: apps/v1
kind: Deployment
metadata:
  name: signalbox
spec:
  selector:
    matchLabels: { app: signalbox }
  template:
    metadata:
      labels: { app: signalbox }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: signalbox
          args: ["worker", "--manifest", "/etc/signalbox/signalbox.toml"]
          envFrom:
            - configMapRef: { name: signalbox-connection }
            - secretRef: { name: signalbox }
          ports:
            - { name: http, containerPort: 9464 }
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
            requests: { cpu: "1", memory: 640Mi }
            limits: { memory: 1Gi }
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
