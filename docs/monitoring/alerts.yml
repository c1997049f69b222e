# Prometheus alert rules. The thresholds are starting points.
groups:
  - name: cache
    rules:
      - alert: CacheRedisUnreachable
        expr: max by (node) (cache_redis_breaker_open{role!="replica"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Redis at {{ $labels.node }} is unreachable, so its keys load from the database."

      - alert: CacheRedisReplicaUnreachable
        expr: max by (node) (cache_redis_breaker_open{role="replica"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The replica at {{ $labels.node }} is unreachable, so other servers take its reads."

      - alert: CacheRedisRefusesWrites
        expr: max by (node) (cache_redis_refusing_writes) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Redis at {{ $labels.node }} refuses writes, so misses are not stored. The log has its error code."

      - alert: CacheRedisFlapping
        expr: sum by (instance, node) (increase(cache_redis_breaker_trips_total[10m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps losing Redis at {{ $labels.node }}."

      - alert: CacheRedisFailing
        expr: sum(rate(cache_redis_errors_total[5m]) + rate(cache_redis_timeouts_total[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Requests to Redis fail or time out. The log has the cause."

      - alert: CacheRedisSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(cache_redis_latency_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Round trips to Redis take over 50 ms at p99."

      - alert: CacheEvictionsQueued
        expr: cache_queued_evictions > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot evict, so other processes may serve stale values."

      - alert: CacheWaitTimeouts
        expr: sum by (cache) (rate(cache_wait_timeouts_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Callers of {{ $labels.cache }} give up waiting. Loads take longer than `wait`."

      - alert: CacheLeasesLost
        expr: sum by (cache) (increase(cache_leases_lost_total[15m])) > 3
        labels: { severity: warning }
        annotations:
          summary: "Holders of {{ $labels.cache }} lose their locks. Look for pauses, and at maxmemory."

      - alert: CacheUnlockedLoads
        expr: sum by (cache) (rate(cache_unlocked_loads_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cache }} loads without the lock, so each process queries the database."

      - alert: CacheValuesNotStored
        expr: |
          sum by (cache) (
            rate(cache_oversized_values_total[5m]) + rate(cache_encode_failures_total[5m])
            + rate(cache_store_failures_total[5m]) + rate(cache_key_failures_total[5m])
          ) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Values of {{ $labels.cache }} are computed and not stored. The log has the cause."

      - alert: CacheEntriesUnreadable
        expr: sum by (cache) (rate(cache_shape_mismatches_total[5m]) + rate(cache_damaged_entries_total[5m])) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Two types, versions or sets of tags, or another program, share the keys of {{ $labels.cache }}."

      - alert: CacheHitRatioLow
        expr: |
          sum by (cache) (rate(cache_calls_total{outcome=~"local_hit|hit|stale"}[15m]))
          / (sum by (cache) (rate(cache_calls_total{outcome!="bypassed"}[15m])) > 1) < 0.5
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "Fewer than half of the calls to {{ $labels.cache }} are hits."

      - alert: CacheOutboxStuck
        expr: sum by (cause) (rate(cache_outbox_errors_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Rows stay in the outbox. The cause is {{ $labels.cause }}."
