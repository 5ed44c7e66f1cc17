# First make the Secret `signalbox`, with REDIS_URL and any KAFKA_SASL_* values, and the Secret `signalbox-gateway`,
# with SIGNALBOX_API_KEYS and SIGNALBOX_UPSTREAM_API_KEY. Then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, scaling.yaml, gateway.yaml]
images:
  - { name: signalbox, newName: registry.example.com/signalbox, newTag: 0.2.0 }
configMapGenerator:
  - name: signalbox-manifest
    files: [signalbox.toml]
  - name: signalbox-connection
    literals: ["KAFKA_BOOTSTRAP_SERVERS=kafka:9092", "SIGNALBOX_NAMESPACE=signalbox"]
