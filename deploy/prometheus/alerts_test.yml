# promtool test rules alerts_test.yml
# In most cases the broker `bad` is just past the threshold, and `good` just short of it.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a broker stops answering
    interval: 1m
    input_series:
      - series: up{job="sapwood", instance="bad"}
        values: 1 1 0 0 0
      # One missed scrape.
      - series: up{job="sapwood", instance="good"}
        values: 1 1 0 1 1
      - series: up{job="node", instance="other"}
        values: 0x4
    alert_rule_test:
      - {eval_time: 2m, alertname: SapwoodDown, exp_alerts: []}
      - eval_time: 3m
        alertname: SapwoodDown
        exp_alerts:
          - exp_labels: {severity: critical, job: sapwood, instance: bad}
            exp_annotations:
              summary: bad is not being scraped
              action: Read the end of the broker's log, and let a recovery finish.
              runbook: docs/operations.md#sapwooddown

  - name: one target of several disappears, and comes back under its name
    interval: 1m
    input_series:
      - series: up{job="sapwood", instance="bad", node="a"}
        values: 1x61 stale
      - series: up{job="sapwood", instance="bad", node="b"}
        values: _x70 1x5
      - series: up{job="sapwood", instance="good", node="a"}
        values: 1x75
    alert_rule_test:
      - {eval_time: 66m, alertname: SapwoodBrokerGone, exp_alerts: []}
      - eval_time: 67m
        alertname: SapwoodBrokerGone
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad, node: a}
            exp_annotations:
              summary: bad is no longer a target
              action: Unless it was retired, find out why its pod or its host has not come back.
              runbook: docs/operations.md#sapwoodbrokergone
      - {eval_time: 67m, alertname: SapwoodDown, exp_alerts: []}
      - {eval_time: 70m, alertname: SapwoodBrokerGone, exp_alerts: []}

  - name: a broker is renamed while Prometheus restarts, so that both names overlap
    interval: 1m
    input_series:
      - series: up{job="sapwood", instance="10.0.0.7:9308"}
        values: 1x61
      - series: up{job="sapwood", instance="live/sapwood-0"}
        values: _x62 1x70
    alert_rule_test:
      - {eval_time: 75m, alertname: SapwoodDown, exp_alerts: []}
      - {eval_time: 75m, alertname: SapwoodBrokerGone, exp_alerts: []}
      - {eval_time: 127m, alertname: SapwoodBrokerGone, exp_alerts: []}

  - name: the last target disappears
    interval: 1m
    input_series:
      - series: up{job="sapwood", instance="bad"}
        values: 1 1 stale
    alert_rule_test:
      - {eval_time: 2m, alertname: SapwoodDown, exp_alerts: []}
      - eval_time: 3m
        alertname: SapwoodDown
        exp_alerts: &none
          - exp_labels: {severity: critical, job: sapwood}
            exp_annotations:
              summary: The job sapwood is not being scraped
              action: Read the end of the broker's log, and let a recovery finish.
              runbook: docs/operations.md#sapwooddown
      - {eval_time: 65m, alertname: SapwoodDown, exp_alerts: *none}

  - name: a partition has failed
    interval: 1m
    input_series:
      - series: sapwood_partitions_offline{job="sapwood", instance="bad"}
        values: 0 1
      - series: sapwood_partitions_offline{job="sapwood", instance="good"}
        values: 0 0
    alert_rule_test:
      - {eval_time: 0m, alertname: SapwoodPartitionsOffline, exp_alerts: []}
      - eval_time: 1m
        alertname: SapwoodPartitionsOffline
        exp_alerts:
          - exp_labels: {severity: critical, job: sapwood, instance: bad}
            exp_annotations:
              summary: "Partitions offline on bad: 1"
              action: Find the partition and the file in the broker's log.
              runbook: docs/operations.md#sapwoodpartitionsoffline

  - name: expiry is on hold
    interval: 1m
    input_series:
      - series: sapwood_retention_hold{job="sapwood", instance="bad", reason="restore"}
        values: 1x10
      - series: sapwood_retention_hold{job="sapwood", instance="good", reason="clock"}
        values: 0 1 0x8
    alert_rule_test:
      - {eval_time: 4m, alertname: SapwoodRetentionOnHold, exp_alerts: []}
      - eval_time: 6m
        alertname: SapwoodRetentionOnHold
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad, reason: restore}
            exp_annotations:
              summary: "Expiry is on hold on bad: restore"
              action: Run sapwood retention resume, which says first what would go.
              runbook: docs/operations.md#sapwoodretentiononhold

  - name: requests fail
    interval: 1m
    input_series:
      - series: sapwood_request_duration_seconds_count{job="sapwood", instance="bad", api="Produce"}
        values: 0+400x20
      - series: sapwood_request_duration_seconds_count{job="sapwood", instance="bad", api="Fetch"}
        values: 0+600x20
      - series: sapwood_request_errors_total{job="sapwood", instance="bad", api="Produce", error="KAFKA_STORAGE_ERROR"}
        values: 0+11x20
      - series: sapwood_request_duration_seconds_count{job="sapwood", instance="good", api="Produce"}
        values: 0+1000x20
      - series: sapwood_request_errors_total{job="sapwood", instance="good", api="Produce", error="KAFKA_STORAGE_ERROR"}
        values: 0+9x20
      # Any of these would take it past 1%, if it counted.
      - series: sapwood_request_errors_total{job="sapwood", instance="good", api="Heartbeat", error="REBALANCE_IN_PROGRESS"}
        values: 0+50x20
      - series: sapwood_request_errors_total{job="sapwood", instance="good", api="JoinGroup", error="MEMBER_ID_REQUIRED"}
        values: 0+50x20
      - series: sapwood_request_errors_total{job="sapwood", instance="good", api="ApiVersions", error="UNSUPPORTED_VERSION"}
        values: 0+50x20
    alert_rule_test:
      - {eval_time: 10m, alertname: SapwoodRequestsFailing, exp_alerts: []}
      - eval_time: 11m
        alertname: SapwoodRequestsFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad}
            exp_annotations:
              summary: 1.1% of requests to bad fail
              action: Find the API and the error under Failures on the overview dashboard.
              runbook: docs/operations.md#sapwoodrequestsfailing

  - name: produce is slow
    interval: 1m
    input_series:
      - series: sapwood_request_duration_seconds_bucket{job="sapwood", instance="bad", api="Produce", le="0.4096"}
        values: 0+986x20
      - series: sapwood_request_duration_seconds_bucket{job="sapwood", instance="bad", api="Produce", le="0.8192"}
        values: 0+1000x20
      - series: sapwood_request_duration_seconds_bucket{job="sapwood", instance="bad", api="Produce", le="+Inf"}
        values: 0+1000x20
      - series: sapwood_request_duration_seconds_bucket{job="sapwood", instance="good", api="Produce", le="0.4096"}
        values: 0+988x20
      - series: sapwood_request_duration_seconds_bucket{job="sapwood", instance="good", api="Produce", le="0.8192"}
        values: 0+1000x20
      - series: sapwood_request_duration_seconds_bucket{job="sapwood", instance="good", api="Produce", le="+Inf"}
        values: 0+1000x20
      # Waiting for other members is no fault.
      - series: sapwood_request_duration_seconds_bucket{job="sapwood", instance="good", api="JoinGroup", le="0.4096"}
        values: 0+0x20
      - series: sapwood_request_duration_seconds_bucket{job="sapwood", instance="good", api="JoinGroup", le="0.8192"}
        values: 0+1000x20
      - series: sapwood_request_duration_seconds_bucket{job="sapwood", instance="good", api="JoinGroup", le="+Inf"}
        values: 0+1000x20
    alert_rule_test:
      - {eval_time: 10m, alertname: SapwoodProduceSlow, exp_alerts: []}
      - eval_time: 11m
        alertname: SapwoodProduceSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad}
            exp_annotations:
              summary: Produce p99 on bad is 526.6ms
              action: Compare it with sync p99 and the shards' busy share on the overview dashboard.
              runbook: docs/operations.md#sapwoodproduceslow

  - name: one sync fails
    interval: 1m
    input_series:
      - series: sapwood_disk_errors_total{job="sapwood", instance="bad", op="sync"}
        values: 0 0 1x20
      # A restart clears an old count.
      - series: sapwood_disk_errors_total{job="sapwood", instance="good", op="sync"}
        values: 3 3 0x20
    alert_rule_test:
      - {eval_time: 1m, alertname: SapwoodDiskErrors, exp_alerts: []}
      - eval_time: 2m
        alertname: SapwoodDiskErrors
        exp_alerts:
          - exp_labels: {severity: critical, job: sapwood, instance: bad, op: sync}
            exp_annotations:
              summary: A disk sync has failed on bad
              action: Check free space, then the broker's log and the kernel's.
              runbook: docs/operations.md#sapwooddiskerrors
      - {eval_time: 13m, alertname: SapwoodDiskErrors, exp_alerts: []}

  - name: the disk is almost full
    interval: 1m
    input_series:
      - series: sapwood_disk_free_bytes{job="sapwood", instance="bad", dir="/data"}
        values: 51 49
      - series: sapwood_disk_size_bytes{job="sapwood", instance="bad", dir="/data"}
        values: 1000 1000
      - series: sapwood_disk_free_bytes{job="sapwood", instance="good", dir="/data"}
        values: 51 51
      - series: sapwood_disk_size_bytes{job="sapwood", instance="good", dir="/data"}
        values: 1000 1000
    alert_rule_test:
      - {eval_time: 0m, alertname: SapwoodDiskAlmostFull, exp_alerts: []}
      - eval_time: 1m
        alertname: SapwoodDiskAlmostFull
        exp_alerts:
          - exp_labels: {severity: critical, job: sapwood, instance: bad, dir: /data}
            exp_annotations:
              summary: /data on bad has 4.9% free
              action: Grow the volume, or lower the largest topic's retention. Remove no segment by hand.
              runbook: docs/operations.md#sapwooddiskalmostfull

  - name: the disk is low
    interval: 1m
    input_series:
      - series: sapwood_disk_free_bytes{job="sapwood", instance="bad", dir="/data"}
        values: 151 149
      - series: sapwood_disk_size_bytes{job="sapwood", instance="bad", dir="/data"}
        values: 1000 1000
      - series: sapwood_disk_free_bytes{job="sapwood", instance="good", dir="/data"}
        values: 151 151
      - series: sapwood_disk_size_bytes{job="sapwood", instance="good", dir="/data"}
        values: 1000 1000
    alert_rule_test:
      - {eval_time: 0m, alertname: SapwoodDiskLow, exp_alerts: []}
      - eval_time: 1m
        alertname: SapwoodDiskLow
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad, dir: /data}
            exp_annotations:
              summary: /data on bad has 14.9% free
              action: Check the retention of the largest topics on the topics dashboard.
              runbook: docs/operations.md#sapwooddisklow

  - name: the disk is filling
    interval: 1m
    input_series:
      - series: sapwood_disk_free_bytes{job="sapwood", instance="bad", dir="/data"}
        values: 350-1x20
      - series: sapwood_disk_free_bytes{job="sapwood", instance="good", dir="/data"}
        values: 380-1x20
    alert_rule_test:
      - {eval_time: 10m, alertname: SapwoodDiskFilling, exp_alerts: []}
      - eval_time: 11m
        alertname: SapwoodDiskFilling
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad, dir: /data}
            exp_annotations:
              summary: /data on bad will be full within 6 hours
              action: Find the topic that is growing on the topics dashboard.
              runbook: docs/operations.md#sapwooddiskfilling

  - name: one shard's syncs are slow
    interval: 1m
    input_series:
      - series: sapwood_disk_sync_duration_seconds_bucket{job="sapwood", instance="bad", shard="0", le="0.2048"}
        values: 0+986x20
      - series: sapwood_disk_sync_duration_seconds_bucket{job="sapwood", instance="bad", shard="0", le="0.4096"}
        values: 0+1000x20
      - series: sapwood_disk_sync_duration_seconds_bucket{job="sapwood", instance="bad", shard="0", le="+Inf"}
        values: 0+1000x20
      # An idle shard has no quantile, and must not hide the other's.
      - series: sapwood_disk_sync_duration_seconds_bucket{job="sapwood", instance="bad", shard="1", le="0.2048"}
        values: 0x20
      - series: sapwood_disk_sync_duration_seconds_bucket{job="sapwood", instance="bad", shard="1", le="+Inf"}
        values: 0x20
      - series: sapwood_disk_sync_duration_seconds_bucket{job="sapwood", instance="good", shard="0", le="0.2048"}
        values: 0+988x20
      - series: sapwood_disk_sync_duration_seconds_bucket{job="sapwood", instance="good", shard="0", le="0.4096"}
        values: 0+1000x20
      - series: sapwood_disk_sync_duration_seconds_bucket{job="sapwood", instance="good", shard="0", le="+Inf"}
        values: 0+1000x20
    alert_rule_test:
      - {eval_time: 10m, alertname: SapwoodSyncSlow, exp_alerts: []}
      - eval_time: 11m
        alertname: SapwoodSyncSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad}
            exp_annotations:
              summary: Sync p99 on bad is 263.3ms
              action: Check whether the disk is at its limit, with iostat -x 1.
              runbook: docs/operations.md#sapwoodsyncslow

  - name: a group is behind
    interval: 1m
    input_series:
      - series: sapwood_consumergroup_lag_seconds{job="sapwood", instance="bad", consumergroup="billing", topic="orders", partition="0"}
        values: 301x20
      - series: sapwood_consumergroup_lag_seconds{job="sapwood", instance="bad", consumergroup="billing", topic="orders", partition="1"}
        values: 0x20
      - series: sapwood_consumergroup_lag_seconds{job="sapwood", instance="good", consumergroup="billing", topic="orders", partition="0"}
        values: 299x20
      - series: sapwood_consumergroup_lag_seconds{job="sapwood", instance="good", consumergroup="billing", topic="orders", partition="1"}
        values: 299x20
      # Its causes change, and the alert is no later for that.
      - series: sapwood_consumergroup_lag_cause{job="sapwood", instance="bad", consumergroup="billing", topic="orders", cause="no_member"}
        values: 1x4 stale
      - series: sapwood_consumergroup_lag_cause{job="sapwood", instance="bad", consumergroup="billing", topic="orders", cause="slow_member", subject="a"}
        values: _x5 1x15
      - series: sapwood_consumergroup_lag_cause{job="sapwood", instance="bad", consumergroup="billing", topic="orders", cause="slow_member", subject="b"}
        values: _x5 1x15
      - series: sapwood_consumergroup_lag_cause{job="sapwood", instance="bad", consumergroup="billing", topic="orders", cause="quota", subject="user=etl"}
        values: _x5 1x15
      - series: sapwood_consumergroup_lag_cause{job="sapwood", instance="good", consumergroup="billing", topic="orders", cause="hot_partition", subject="1"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 9m, alertname: SapwoodGroupBehind, exp_alerts: []}
      - eval_time: 10m
        alertname: SapwoodGroupBehind
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad, consumergroup: billing, topic: orders}
            exp_annotations:
              summary: billing is 5m 1s behind on orders on bad
              cause: quota, slow_member
              action: Run sapwood group describe, which gives the cause and its remedy.
              runbook: docs/operations.md#sapwoodgroupbehind

  - name: a group stalls on one partition
    interval: 1m
    input_series:
      - series: sapwood_consumergroup_lag_records{job="sapwood", instance="bad", consumergroup="billing", topic="orders", partition="0"}
        values: 5x20
      - series: kafka_consumergroup_current_offset{job="sapwood", instance="bad", consumergroup="billing", topic="orders", partition="0"}
        values: 70x20
      - series: sapwood_consumergroup_lag_records{job="sapwood", instance="bad", consumergroup="billing", topic="orders", partition="1"}
        values: 5x20
      - series: kafka_consumergroup_current_offset{job="sapwood", instance="bad", consumergroup="billing", topic="orders", partition="1"}
        values: 70+9x20
      # Behind, but moving.
      - series: sapwood_consumergroup_lag_records{job="sapwood", instance="good", consumergroup="billing", topic="orders", partition="0"}
        values: 5x20
      - series: kafka_consumergroup_current_offset{job="sapwood", instance="good", consumergroup="billing", topic="orders", partition="0"}
        values: 70+1x20
      # Idle.
      - series: sapwood_consumergroup_lag_records{job="sapwood", instance="good", consumergroup="billing", topic="orders", partition="1"}
        values: 0x20
      - series: kafka_consumergroup_current_offset{job="sapwood", instance="good", consumergroup="billing", topic="orders", partition="1"}
        values: 70x20
      # Idle until a moment ago.
      - series: sapwood_consumergroup_lag_records{job="sapwood", instance="good", consumergroup="billing", topic="orders", partition="2"}
        values: 0x8 1x11
      - series: kafka_consumergroup_current_offset{job="sapwood", instance="good", consumergroup="billing", topic="orders", partition="2"}
        values: 70x20
    alert_rule_test:
      - {eval_time: 9m, alertname: SapwoodGroupStalled, exp_alerts: []}
      - eval_time: 10m
        alertname: SapwoodGroupStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad, consumergroup: billing, topic: orders}
            exp_annotations:
              summary: billing has left records of orders on bad uncommitted for 10 minutes
              cause: unknown
              action: Run sapwood group describe, to see whether the partitions have an owner.
              runbook: docs/operations.md#sapwoodgroupstalled

  - name: a group stalls under sapwood.metrics.detail=topic
    interval: 1m
    input_series:
      - series: sapwood_consumergroup_lag_records{job="sapwood", instance="bad", consumergroup="billing", topic="orders"}
        values: 5x10 0
      - series: kafka_consumergroup_current_offset{job="sapwood", instance="bad", consumergroup="billing", topic="orders"}
        values: 70x10 75
    alert_rule_test:
      - eval_time: 10m
        alertname: SapwoodGroupStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad, consumergroup: billing, topic: orders}
            exp_annotations:
              summary: billing has left records of orders on bad uncommitted for 10 minutes
              cause: unknown
              action: Run sapwood group describe, to see whether the partitions have an owner.
              runbook: docs/operations.md#sapwoodgroupstalled
      - {eval_time: 11m, alertname: SapwoodGroupStalled, exp_alerts: []}

  - name: a group never commits
    interval: 1m
    input_series:
      # It reads what there is, and nothing more arrives. Its member is away for three minutes.
      - series: sapwood_consumergroup_uncommitted_partitions{job="sapwood", instance="bad", consumergroup="billing", topic="orders", partition="0"}
        values: _x5 1x3 stale _x2 1x28 stale
      - series: sapwood_partition_egress_records_total{job="sapwood", instance="bad", topic="orders", partition="0"}
        values: 0x4 100x45
      # It begins at the end, and one record arrives later.
      - series: sapwood_consumergroup_uncommitted_partitions{job="sapwood", instance="bad", consumergroup="billing", topic="orders", partition="1"}
        values: _x5 1x35 stale
      - series: sapwood_partition_ingress_records_total{job="sapwood", instance="bad", topic="orders", partition="1"}
        values: 100x19 101x30
      # It begins at the end just after the last record, and another group reads that later.
      - series: sapwood_consumergroup_uncommitted_partitions{job="sapwood", instance="good", consumergroup="billing", topic="orders", partition="0"}
        values: _x5 1x45
      - series: sapwood_partition_ingress_records_total{job="sapwood", instance="good", topic="orders", partition="0"}
        values: 0x4 100x45
      - series: sapwood_partition_egress_records_total{job="sapwood", instance="good", topic="orders", partition="0"}
        values: 0x19 100x30
      # Tools that never commit read a busy partition.
      - series: sapwood_consumergroup_uncommitted_partitions{job="sapwood", instance="good", consumergroup="console-consumer-4711", topic="orders", partition="1"}
        values: _x5 1x45
      - series: sapwood_consumergroup_uncommitted_partitions{job="sapwood", instance="good", consumergroup="spark-kafka-source-1f-2-driver-0", topic="orders", partition="1"}
        values: _x5 1x45
      # Its first commit takes eight minutes.
      - series: sapwood_consumergroup_uncommitted_partitions{job="sapwood", instance="good", consumergroup="billing", topic="orders", partition="1"}
        values: _x5 1x7 stale
      - series: sapwood_partition_egress_records_total{job="sapwood", instance="good", topic="orders", partition="1"}
        values: 0+100x50
    alert_rule_test:
      - {eval_time: 14m, alertname: SapwoodGroupNeverCommits, exp_alerts: []}
      - eval_time: 16m
        alertname: SapwoodGroupNeverCommits
        exp_alerts:
          - exp_labels: {severity: info, job: sapwood, instance: bad, consumergroup: billing, topic: orders}
            exp_annotations:
              summary: billing has never committed in 1 of its partitions of orders on bad
              action: Read its members' logs, and check that they commit their offsets.
              runbook: docs/operations.md#sapwoodgroupnevercommits
      - eval_time: 40m
        alertname: SapwoodGroupNeverCommits
        exp_alerts:
          - exp_labels: {severity: info, job: sapwood, instance: bad, consumergroup: billing, topic: orders}
            exp_annotations:
              summary: billing has never committed in 2 of its partitions of orders on bad
              action: Read its members' logs, and check that they commit their offsets.
              runbook: docs/operations.md#sapwoodgroupnevercommits
      - {eval_time: 42m, alertname: SapwoodGroupNeverCommits, exp_alerts: []}

  - name: a group never commits under sapwood.metrics.detail=topic
    interval: 1m
    input_series:
      - series: sapwood_consumergroup_uncommitted_partitions{job="sapwood", instance="bad", consumergroup="billing", topic="orders"}
        values: 3x20
      - series: sapwood_partition_ingress_records_total{job="sapwood", instance="bad", topic="orders"}
        values: 0+100x20
      # It commits where the records arrive.
      - series: sapwood_consumergroup_uncommitted_partitions{job="sapwood", instance="good", consumergroup="billing", topic="orders"}
        values: 2x20
      - series: sapwood_partition_ingress_records_total{job="sapwood", instance="good", topic="orders"}
        values: 0+100x20
      - series: sapwood_consumergroup_lag_records{job="sapwood", instance="good", consumergroup="billing", topic="orders"}
        values: 0x20
    alert_rule_test:
      - eval_time: 15m
        alertname: SapwoodGroupNeverCommits
        exp_alerts:
          - exp_labels: {severity: info, job: sapwood, instance: bad, consumergroup: billing, topic: orders}
            exp_annotations:
              summary: billing has never committed in 3 of its partitions of orders on bad
              action: Read its members' logs, and check that they commit their offsets.
              runbook: docs/operations.md#sapwoodgroupnevercommits

  - name: records are deleted before a group has committed them
    interval: 1m
    input_series:
      - series: sapwood_consumergroup_lost_records_total{job="sapwood", instance="bad", consumergroup="billing", topic="orders"}
        values: 0x129 390x70
      # An old loss, then a failed scrape, and then a restart.
      - series: sapwood_consumergroup_lost_records_total{job="sapwood", instance="good", consumergroup="billing", topic="orders"}
        values: 50x68 stale 50x70 0x60
    alert_rule_test:
      - {eval_time: 129m, alertname: SapwoodGroupLostRecords, exp_alerts: []}
      - eval_time: 130m
        alertname: SapwoodGroupLostRecords
        exp_alerts: &lost
          - exp_labels: {severity: critical, job: sapwood, instance: bad, consumergroup: billing, topic: orders}
            exp_annotations:
              summary: Records of orders on bad were deleted before billing had committed them
              action: Raise the topic's retention so that no more go, then find why the group is behind.
              runbook: docs/operations.md#sapwoodgrouplostrecords
      - {eval_time: 185m, alertname: SapwoodGroupLostRecords, exp_alerts: *lost}
      - {eval_time: 195m, alertname: SapwoodGroupLostRecords, exp_alerts: []}

  - name: records are lost before a broker's first scrape
    interval: 1m
    input_series:
      - series: sapwood_consumergroup_lost_records_total{job="sapwood", instance="bad", consumergroup="billing", topic="orders"}
        values: _x10 390x80
      - series: sapwood_consumergroup_lost_records_total{job="sapwood", instance="good", consumergroup="billing", topic="orders"}
        values: _x10 0x80
    alert_rule_test:
      - {eval_time: 10m, alertname: SapwoodGroupLostRecords, exp_alerts: *lost}
      - {eval_time: 75m, alertname: SapwoodGroupLostRecords, exp_alerts: []}

  - name: a shard is busy
    interval: 1m
    input_series:
      - series: sapwood_shard_busy_seconds_total{job="sapwood", instance="bad", shard="0"}
        values: 0+57x20
      - series: sapwood_shard_busy_seconds_total{job="sapwood", instance="bad", shard="1"}
        values: 0+1x20
      - series: sapwood_shard_busy_seconds_total{job="sapwood", instance="good", shard="0"}
        values: 0+53x20
    alert_rule_test:
      - {eval_time: 14m, alertname: SapwoodShardBusy, exp_alerts: []}
      - eval_time: 15m
        alertname: SapwoodShardBusy
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad, shard: "0"}
            exp_annotations:
              summary: Shard 0 of bad is 95% busy
              action: Run sapwood top, to see whether one shard is busy or all are.
              runbook: docs/operations.md#sapwoodshardbusy

  - name: a shard's memory is nearly used up
    interval: 1m
    input_series:
      - series: sapwood_memory_pressure_ratio{job="sapwood", instance="bad", shard="0"}
        values: 0.91x20
      - series: sapwood_memory_pressure_ratio{job="sapwood", instance="good", shard="0"}
        values: 0.89x20
    alert_rule_test:
      - {eval_time: 9m, alertname: SapwoodMemoryHigh, exp_alerts: []}
      - eval_time: 10m
        alertname: SapwoodMemoryHigh
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad, shard: "0"}
            exp_annotations:
              summary: Shard 0 of bad uses 91% of its memory for requests or responses
              action: Check sync p99. If the disk keeps up, raise sapwood.memory.bytes.
              runbook: docs/operations.md#sapwoodmemoryhigh

  - name: connections near their limit
    interval: 1m
    input_series:
      - series: sapwood_connections{job="sapwood", instance="bad"}
        values: 91x20
      - series: sapwood_connections_max{job="sapwood", instance="bad"}
        values: 100x20
      - series: sapwood_connections{job="sapwood", instance="good"}
        values: 89x20
      - series: sapwood_connections_max{job="sapwood", instance="good"}
        values: 100x20
    alert_rule_test:
      - eval_time: 10m
        alertname: SapwoodDescriptorsHigh
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad}
            exp_annotations:
              summary: bad uses 91% of its file descriptors
              action: Look for a client that leaks connections, or else raise the hard limit.
              runbook: docs/operations.md#sapwooddescriptorshigh

  - name: the disk hangs
    interval: 1m
    input_series:
      - series: sapwood_disk_stalled_seconds{job="sapwood", instance="bad", shard="0"}
        values: 0 45
      - series: sapwood_disk_stalled_seconds{job="sapwood", instance="good", shard="0"}
        values: 0 29
    alert_rule_test:
      - {eval_time: 0m, alertname: SapwoodDiskStalled, exp_alerts: []}
      - eval_time: 1m
        alertname: SapwoodDiskStalled
        exp_alerts:
          - exp_labels: {severity: critical, job: sapwood, instance: bad, shard: "0"}
            exp_annotations:
              summary: Shard 0 of bad has waited 45s for its disk
              action: Read the kernel's log, and check the device or the volume's connection.
              runbook: docs/operations.md#sapwooddiskstalled

  - name: a coordinator stays silent
    interval: 1m
    input_series:
      - series: sapwood_coordinators_unavailable{job="sapwood", instance="bad"}
        values: 1x5
      - series: sapwood_coordinators_unavailable{job="sapwood", instance="good"}
        values: 9 0x4
    alert_rule_test:
      - {eval_time: 1m, alertname: SapwoodGroupsUnavailable, exp_alerts: []}
      - eval_time: 2m
        alertname: SapwoodGroupsUnavailable
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad}
            exp_annotations:
              summary: Some groups on bad cannot commit, and their lag is unknown
              action: Check the disk's alerts, then find __consumer_offsets in the broker's log.
              runbook: docs/operations.md#sapwoodgroupsunavailable

  - name: a transaction outlasts the longest timeout
    interval: 5m
    input_series:
      - series: sapwood_transaction_oldest_age_seconds{job="sapwood", instance="bad"}
        values: 0+300x5
      - series: sapwood_transaction_oldest_age_seconds{job="sapwood", instance="good"}
        values: 0+300x3 0 300
    alert_rule_test:
      - {eval_time: 20m, alertname: SapwoodTransactionHanging, exp_alerts: []}
      - eval_time: 25m
        alertname: SapwoodTransactionHanging
        exp_alerts:
          - exp_labels: {severity: critical, job: sapwood, instance: bad}
            exp_annotations:
              summary: A transaction on bad has been open for 25m 0s
              action: Check for offline partitions, then run sapwood transaction find-hanging.
              runbook: docs/operations.md#sapwoodtransactionhanging

  - name: a certificate enters its last week
    interval: 1m
    input_series:
      - series: sapwood_certificate_expiry_timestamp_seconds{job="sapwood", instance="bad", listener="SSL"}
        values: 605100x10
    alert_rule_test:
      - {eval_time: 4m, alertname: SapwoodCertificateExpiring, exp_alerts: []}
      - eval_time: 6m
        alertname: SapwoodCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad, listener: SSL}
            exp_annotations:
              summary: The certificate of SSL on bad has under a week left
              action: Replace its file. The broker reloads it by itself.
              runbook: docs/operations.md#sapwoodcertificateexpiring

  - name: descriptors are nearly used up
    interval: 1m
    input_series:
      - series: process_open_fds{job="sapwood", instance="bad"}
        values: 91x20
      - series: process_max_fds{job="sapwood", instance="bad"}
        values: 100x20
      - series: process_open_fds{job="sapwood", instance="good"}
        values: 89x20
      - series: process_max_fds{job="sapwood", instance="good"}
        values: 100x20
      - series: process_open_fds{job="node", instance="other"}
        values: 99x20
      - series: process_max_fds{job="node", instance="other"}
        values: 100x20
    alert_rule_test:
      - {eval_time: 9m, alertname: SapwoodDescriptorsHigh, exp_alerts: []}
      - eval_time: 10m
        alertname: SapwoodDescriptorsHigh
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad}
            exp_annotations:
              summary: bad uses 91% of its file descriptors
              action: Look for a client that leaks connections, or else raise the hard limit.
              runbook: docs/operations.md#sapwooddescriptorshigh

  - name: a topic has fewer partitions than a measured group needs
    interval: 1m
    input_series:
      - series: sapwood_consumergroup_recommended_partitions{job="sapwood", instance="bad", consumergroup="billing", topic="orders"}
        values: 25x61
      # Another group has not been measured, and is assumed to need more.
      - series: sapwood_topic_recommended_partitions{job="sapwood", instance="bad", topic="orders", basis="default"}
        values: 100x61
      - series: kafka_topic_partitions{job="sapwood", instance="bad", topic="orders"}
        values: 24x60 48
      - series: sapwood_consumergroup_recommended_partitions{job="sapwood", instance="good", consumergroup="billing", topic="orders"}
        values: 24x61
      - series: kafka_topic_partitions{job="sapwood", instance="good", topic="orders"}
        values: 24x61
      # No group of it has been measured.
      - series: sapwood_topic_recommended_partitions{job="sapwood", instance="good", topic="guessed", basis="default"}
        values: 100x61
      - series: kafka_topic_partitions{job="sapwood", instance="good", topic="guessed"}
        values: 24x61
      # Enough for a minute.
      - series: sapwood_consumergroup_recommended_partitions{job="sapwood", instance="good", consumergroup="billing", topic="brief"}
        values: 25x29 24 25x30
      - series: kafka_topic_partitions{job="sapwood", instance="good", topic="brief"}
        values: 24x61
      - series: sapwood_consumergroup_recommended_partitions{job="sapwood", instance="good", consumergroup="billing", topic="__consumer_offsets"}
        values: 100x61
      - series: kafka_topic_partitions{job="sapwood", instance="good", topic="__consumer_offsets"}
        values: 50x61
    alert_rule_test:
      - {eval_time: 59m, alertname: SapwoodTooFewPartitions, exp_alerts: []}
      - eval_time: 60m
        alertname: SapwoodTooFewPartitions
        exp_alerts:
          - exp_labels: {severity: info, job: sapwood, instance: bad, consumergroup: billing, topic: orders}
            exp_annotations:
              summary: billing needs 25 partitions of orders on bad, which is more than it has
              action: Run sapwood advise on the topic, to see what the count rests on.
              runbook: docs/operations.md#sapwoodtoofewpartitions
      # It has been given more.
      - {eval_time: 61m, alertname: SapwoodTooFewPartitions, exp_alerts: []}

  - name: a partition is hot
    interval: 1m
    input_series:
      - series: sapwood_partition_ingress_bytes_total{job="sapwood", instance="bad", topic="orders", partition="0"}
        values: 0+420000000x40
      - series: sapwood_partition_ingress_bytes_total{job="sapwood", instance="bad", topic="orders", partition="1"}
        values: 0+90000000x40
      - series: sapwood_partition_ingress_bytes_total{job="sapwood", instance="bad", topic="orders", partition="2"}
        values: 0+90000000x40
      - series: sapwood_partition_ingress_bytes_total{job="sapwood", instance="good", topic="orders", partition="0"}
        values: 0+380000000x40
      - series: sapwood_partition_ingress_bytes_total{job="sapwood", instance="good", topic="orders", partition="1"}
        values: 0+110000000x40
      - series: sapwood_partition_ingress_bytes_total{job="sapwood", instance="good", topic="orders", partition="2"}
        values: 0+110000000x40
      # Skewed, but under 1 MB/s.
      - series: sapwood_partition_ingress_bytes_total{job="sapwood", instance="good", topic="audit", partition="0"}
        values: 0+59000000x40
      - series: sapwood_partition_ingress_bytes_total{job="sapwood", instance="good", topic="audit", partition="1"}
        values: 0+0x40
      - series: sapwood_partition_ingress_bytes_total{job="sapwood", instance="good", topic="audit", partition="2"}
        values: 0+0x40
      # As under sapwood.metrics.detail=topic.
      - series: sapwood_partition_ingress_bytes_total{job="sapwood", instance="good", topic="summed"}
        values: 0+600000000x40
    alert_rule_test:
      - {eval_time: 30m, alertname: SapwoodPartitionSkew, exp_alerts: []}
      - eval_time: 31m
        alertname: SapwoodPartitionSkew
        exp_alerts:
          - exp_labels: {severity: info, job: sapwood, instance: bad, topic: orders}
            exp_annotations:
              summary: A partition of orders on bad takes 2.1 times the mean
              action: Find the partition on the topics dashboard, and look for a hot key in it.
              runbook: docs/operations.md#sapwoodpartitionskew

  - name: one of a broker's limits fills up
    interval: 1m
    input_series:
      - series: sapwood_limit_usage{job="sapwood", instance="bad", limit="partitions"}
        values: 71x15
      - series: sapwood_limit_max{job="sapwood", instance="bad", limit="partitions"}
        values: 100x15
      - series: sapwood_limit_usage{job="sapwood", instance="bad", limit="acl_bytes"}
        values: 690x15
      - series: sapwood_limit_max{job="sapwood", instance="bad", limit="acl_bytes"}
        values: 1000x15
      # Full for a while, until the operator deletes some.
      - series: sapwood_limit_usage{job="sapwood", instance="good", limit="partitions"}
        values: 100x8 50x6
      - series: sapwood_limit_max{job="sapwood", instance="good", limit="partitions"}
        values: 100x15
    alert_rule_test:
      - {eval_time: 9m, alertname: SapwoodNearLimit, exp_alerts: []}
      - eval_time: 10m
        alertname: SapwoodNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, job: sapwood, instance: bad, limit: partitions}
            exp_annotations:
              summary: bad uses 71% of its limit on partitions
              action: Look for a client that leaks them, or else raise the limit.
              runbook: docs/operations.md#sapwoodnearlimit

  - name: a broker comes back without io_uring
    interval: 1m
    input_series:
      - series: sapwood_io_backend_info{job="sapwood", instance="bad", backend="uring", direct="true"}
        values: 1 stale
      - series: sapwood_io_backend_info{job="sapwood", instance="bad", backend="blocking", direct="true"}
        values: _ 1
      - series: sapwood_io_backend_info{job="sapwood", instance="good", backend="uring", direct="false"}
        values: 1 1
    alert_rule_test:
      - {eval_time: 0m, alertname: SapwoodNotOnIoUring, exp_alerts: []}
      - eval_time: 1m
        alertname: SapwoodNotOnIoUring
        exp_alerts:
          - exp_labels: {severity: info, job: sapwood, instance: bad, backend: blocking, direct: "true"}
            exp_annotations:
              summary: bad runs on the blocking I/O back end
              action: Run sapwood doctor where the broker runs, for the cause and its remedy.
              runbook: docs/operations.md#sapwoodnotoniouring
