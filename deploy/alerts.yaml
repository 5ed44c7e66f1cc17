groups:
  - name: signalbox
    rules:
      - alert: SignalboxHasNoShards
        expr: absent(signalbox_trust_radius)
        for: 1m
        labels: { severity: page }
        annotations: { summary: No worker is serving any shard. }
      - alert: SignalboxIsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(signalbox_decision_latency_seconds_bucket[5m]))) > 1
        for: 5m
        labels: { severity: page }
        annotations: { summary: One decision in a hundred takes over a second. }
      - alert: SignalboxKeepsFailing
        expr: sum(increase(signalbox_shard_failures_total[10m])) > 10
        labels: { severity: page }
        annotations: { summary: Shards keep failing and recovering. Read the workers' logs. }
      - alert: SignalboxLostInput
        # A worker finds this as it starts, often before its first scrape. `increase` misses that, so the second line
        # catches a series that is new and already above zero.
        expr: >-
          sum(increase(signalbox_lost_inputs_total[1h]) > 0
          or (signalbox_lost_inputs_total > 0 unless signalbox_lost_inputs_total offset 1h))
        labels: { severity: page }
        annotations: { summary: Retention deleted events before a running worker read them. }
      - alert: SignalboxIsRefusing
        expr: sum(rate(signalbox_refusals_total[5m])) > 0.05 * (sum(rate(signalbox_decisions_total[5m])) or vector(0))
        for: 5m
        labels: { severity: page }
        annotations: { summary: Over one request in twenty has no feasible model. }
      - alert: SignalboxIsBehind
        expr: sum(signalbox_lag) > 50000
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: A backlog is not draining. }
      - alert: SignalboxDeadLetters
        expr: >-
          sum(increase(signalbox_dead_letters_total[15m]) > 0
          or (signalbox_dead_letters_total > 0 unless signalbox_dead_letters_total offset 15m))
        labels: { severity: ticket }
        annotations: { summary: A producer is sending invalid events. }
      - alert: SignalboxHasNoFeedback
        expr: sum(rate(signalbox_decisions_total[1h])) > 0 unless sum(rate(signalbox_feedback_total{fate="matched"}[1h])) > 0
        for: 1h
        labels: { severity: ticket }
        annotations: { summary: No signal has met its request for an hour. }
      - alert: SignalboxModelIsOut
        expr: max by (model) (signalbox_model_out) == 1
        for: 15m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.model }} has been out or on probation for 15 minutes." }
      - alert: SignalboxRedisIsAway
        expr: min(signalbox_redis_up) == 0
        for: 2m
        labels: { severity: ticket }
        annotations: { summary: Workers cannot share evidence or outages. Routing goes on. }
      - alert: SignalboxManifestsDiffer
        expr: count(count by (digest) (signalbox_manifest)) > 1
        for: 2m
        labels: { severity: ticket }
        annotations: { summary: Shards are on different manifests. Run signalbox publish. }

  # A gateway that runs without workers needs only this group.
  - name: signalbox-gateway
    rules:
      - alert: SignalboxGatewayIsFailing
        expr: >-
          sum(rate(signalbox_gateway_requests_total{status=~"5.."}[5m]))
          > 0.05 * sum(rate(signalbox_gateway_requests_total[5m]))
        for: 5m
        labels: { severity: page }
        annotations: { summary: Over one request in twenty gets a 5xx from the gateway. }
      - alert: SignalboxGatewayIsDecidingAlone
        expr: sum(rate(signalbox_gateway_standby_decisions_total[2m])) > 0
        for: 5m
        labels: { severity: page }
        annotations: { summary: "No worker answers the gateway, so caps are not enforced." }
      - alert: SignalboxGatewayIsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(signalbox_gateway_overhead_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: The gateway adds over 250 ms to one request in a hundred. }
      - alert: SignalboxGatewayKeepsFallingBack
        expr: >-
          sum by (model) (rate(signalbox_gateway_fallbacks_total[15m]))
          > 0.2 * sum by (model) (rate(signalbox_gateway_attempts_total[15m]))
        for: 15m
        labels: { severity: ticket }
        annotations: { summary: "Over one call in five to {{ $labels.model }} falls back to another model." }
      - alert: SignalboxGatewayDroppedSignals
        expr: sum(delta(signalbox_gateway_dropped_signals[15m]) > 0)
        labels: { severity: ticket }
        annotations: { summary: "Kafka did not take some signals, so those calls keep their predicted cost." }
      - alert: SignalboxGatewayRefusedAnEdit
        expr: >-
          sum(increase(signalbox_gateway_reloads_total{result="refused"}[15m]) > 0
          or (signalbox_gateway_reloads_total{result="refused"} > 0 unless signalbox_gateway_reloads_total{result="refused"} offset 15m))
        labels: { severity: ticket }
        annotations: { summary: An edit to the manifest or the upstreams was refused. Read the gateway's log. }
      - alert: SignalboxQualityPromiseIsAtRisk
        expr: max by (baseline) (signalbox_gateway_promise_at_risk) == 1
        for: 5m
        labels: { severity: page }
        annotations: { summary: "Quality is below that of {{ $labels.baseline }} by more than is allowed. Read /report." }
