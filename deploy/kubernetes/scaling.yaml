apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: signalbox
spec:
  scaleTargetRef: { name: signalbox }
  minReplicaCount: 1
  maxReplicaCount: 3 # the number of shards
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: { stabilizationWindowSeconds: 600 } # Each change pauses the shards while they recover.
  triggers:
    - type: kafka # With SASL or TLS, add an authenticationRef.
      metadata:
        bootstrapServers: kafka:9092
        consumerGroup: signalbox
        topic: signalbox.requests
        # Offsets are committed once a second, so a healthy worker shows up to a second of traffic as lag.
        lagThreshold: "10000"
        offsetResetPolicy: earliest
