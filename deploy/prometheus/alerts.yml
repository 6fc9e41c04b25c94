# Each runbook is an entry in sapwood's docs/operations.md.
groups:
  - name: sapwood-health
    rules:
      - alert: SapwoodDown
        expr: up{job="sapwood"} == 0 or absent(up{job="sapwood"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ or $labels.instance "The job sapwood" }} is not being scraped'
          action: Read the end of the broker's log, and let a recovery finish.
          runbook: docs/operations.md#sapwooddown

      - alert: SapwoodBrokerGone
        # A target that service discovery has dropped has no `up` to be 0. If there are as many
        # targets as before, it has only changed its name or its address.
        expr: |
          (last_over_time(up{job="sapwood"}[1h]) unless on (job, instance) up{job="sapwood"})
            and on (job) count by (job) (up{job="sapwood"}) < count by (job) (up{job="sapwood"} offset 1h)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is no longer a target"
          action: Unless it was retired, find out why its pod or its host has not come back.
          runbook: docs/operations.md#sapwoodbrokergone

      - alert: SapwoodPartitionsOffline
        expr: sapwood_partitions_offline > 0
        labels:
          severity: critical
        annotations:
          summary: "Partitions offline on {{ $labels.instance }}: {{ $value }}"
          action: Find the partition and the file in the broker's log.
          runbook: docs/operations.md#sapwoodpartitionsoffline

      - alert: SapwoodRetentionOnHold
        expr: sapwood_retention_hold > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Expiry is on hold on {{ $labels.instance }}: {{ $labels.reason }}"
          action: Run sapwood retention resume, which says first what would go.
          runbook: docs/operations.md#sapwoodretentiononhold

      - alert: SapwoodRequestsFailing
        # The codes left out are steps of the protocols. The overview dashboard has the same list.
        expr: |
          sum by (job, instance) (rate(sapwood_request_errors_total{error!~"CONCURRENT_TRANSACTIONS|COORDINATOR_LOAD_IN_PROGRESS|ELECTION_NOT_NEEDED|FENCED_MEMBER_EPOCH|FETCH_SESSION_ID_NOT_FOUND|GROUP_ID_NOT_FOUND|ILLEGAL_GENERATION|MEMBER_ID_REQUIRED|NO_REASSIGNMENT_IN_PROGRESS|REBALANCE_IN_PROGRESS|STALE_MEMBER_EPOCH|TOPIC_ALREADY_EXISTS|UNKNOWN_MEMBER_ID|UNSTABLE_OFFSET_COMMIT|UNSUPPORTED_VERSION"}[5m]))
            / sum by (job, instance) (rate(sapwood_request_duration_seconds_count[5m])) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.instance }} fail"
          action: Find the API and the error under Failures on the overview dashboard.
          runbook: docs/operations.md#sapwoodrequestsfailing

      - alert: SapwoodProduceSlow
        expr: |
          histogram_quantile(0.99, sum by (job, instance, le) (
            rate(sapwood_request_duration_seconds_bucket{api="Produce"}[5m])
          )) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Produce p99 on {{ $labels.instance }} is {{ $value | humanizeDuration }}"
          action: Compare it with sync p99 and the shards' busy share on the overview dashboard.
          runbook: docs/operations.md#sapwoodproduceslow

  - name: sapwood-disk
    rules:
      - alert: SapwoodDiskErrors
        expr: increase(sapwood_disk_errors_total[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "A disk {{ $labels.op }} has failed on {{ $labels.instance }}"
          action: Check free space, then the broker's log and the kernel's.
          runbook: docs/operations.md#sapwooddiskerrors

      - alert: SapwoodDiskStalled
        expr: sapwood_disk_stalled_seconds > 30
        labels:
          severity: critical
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for its disk"
          action: Read the kernel's log, and check the device or the volume's connection.
          runbook: docs/operations.md#sapwooddiskstalled

      - alert: SapwoodDiskAlmostFull
        expr: sapwood_disk_free_bytes / sapwood_disk_size_bytes < 0.05
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          action: Grow the volume, or lower the largest topic's retention. Remove no segment by hand.
          runbook: docs/operations.md#sapwooddiskalmostfull

      - alert: SapwoodDiskLow
        expr: sapwood_disk_free_bytes / sapwood_disk_size_bytes < 0.15
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          action: Check the retention of the largest topics on the topics dashboard.
          runbook: docs/operations.md#sapwooddisklow

      - alert: SapwoodDiskFilling
        expr: predict_linear(sapwood_disk_free_bytes[1h], 6 * 3600) < 0
        # A new series has too few samples for a trend.
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} will be full within 6 hours"
          action: Find the topic that is growing on the topics dashboard.
          runbook: docs/operations.md#sapwooddiskfilling

      - alert: SapwoodSyncSlow
        expr: |
          max by (job, instance) (histogram_quantile(0.99, sum by (job, instance, shard, le) (
            rate(sapwood_disk_sync_duration_seconds_bucket[5m])
          ))) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Sync p99 on {{ $labels.instance }} is {{ $value | humanizeDuration }}"
          action: Check whether the disk is at its limit, with iostat -x 1.
          runbook: docs/operations.md#sapwoodsyncslow

  - name: sapwood-groups
    rules:
      - alert: SapwoodGroupsUnavailable
        expr: sapwood_coordinators_unavailable > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Some groups on {{ $labels.instance }} cannot commit, and their lag is unknown
          action: Check the disk's alerts, then find __consumer_offsets in the broker's log.
          runbook: docs/operations.md#sapwoodgroupsunavailable

      - alert: SapwoodGroupBehind
        expr: max by (job, instance, consumergroup, topic) (sapwood_consumergroup_lag_seconds) > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.consumergroup }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }} on {{ $labels.instance }}"
          # As a label, a change of cause would end the alert and start its 10 minutes again.
          cause: &cause >-
            {{ range $index, $found :=
              printf "group by (cause) (sapwood_consumergroup_lag_cause{job=%q, instance=%q, consumergroup=%q, topic=%q})"
                $labels.job $labels.instance $labels.consumergroup $labels.topic | query | sortByLabel "cause"
            }}{{ if $index }}, {{ end }}{{ $found.Labels.cause }}{{ else }}unknown{{ end }}
          action: Run sapwood group describe, which gives the cause and its remedy.
          runbook: docs/operations.md#sapwoodgroupbehind

      - alert: SapwoodGroupStalled
        # One partition must wait the whole time. With `for`, brief waits on many would add up.
        expr: |
          sum by (job, instance, consumergroup, topic) (
            sapwood_consumergroup_lag_records > 0
              and sapwood_consumergroup_lag_records offset 10m > 0
              and changes(kafka_consumergroup_current_offset[10m]) == 0
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.consumergroup }} has left records of {{ $labels.topic }} on {{ $labels.instance }} uncommitted for 10 minutes"
          cause: *cause
          action: Run sapwood group describe, to see whether the partitions have an owner.
          runbook: docs/operations.md#sapwoodgroupstalled

      # A consumer that begins at the end of a quiet partition has nothing to commit. So a partition
      # counts only if it was read as it was assigned, or has received records since. It then goes
      # on counting until the group commits. Under sapwood.metrics.detail=topic, partitions cannot
      # be told apart, so a topic counts only if the group has no offset in it at all.
      - record: sapwood:partitions_awaiting_first_commit
        expr: |
          sapwood_consumergroup_uncommitted_partitions
            and (
              (sapwood_consumergroup_uncommitted_partitions unless sapwood_consumergroup_uncommitted_partitions offset 2m)
                and ignoring (consumergroup) increase(sapwood_partition_egress_records_total[2m]) > 0
              or sapwood_consumergroup_uncommitted_partitions offset 2m
                and ignoring (consumergroup) increase(sapwood_partition_ingress_records_total[2m]) > 0
              or last_over_time(sapwood:partitions_awaiting_first_commit[10m])
            )
            unless sapwood_consumergroup_lag_records

      - alert: SapwoodGroupNeverCommits
        # With `for`, a member that keeps crashing and rejoining would never be reported. The groups
        # that Kafka's console consumer and Spark name for themselves are not meant to commit.
        expr: |
          sum by (job, instance, consumergroup, topic) (
            sapwood:partitions_awaiting_first_commit{consumergroup!~"console-consumer-[0-9]+|spark-kafka-(source|relation)-.+"}
              and last_over_time(sapwood:partitions_awaiting_first_commit[10m] offset 10m)
          )
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.consumergroup }} has never committed in {{ $value }} of its partitions of {{ $labels.topic }} on {{ $labels.instance }}"
          action: Read its members' logs, and check that they commit their offsets.
          runbook: docs/operations.md#sapwoodgroupnevercommits

      - alert: SapwoodGroupLostRecords
        # The second part is for a series that is above 0 from its first scrape, as after a long outage.
        expr: |
          increase(sapwood_consumergroup_lost_records_total[1h]) > 0
            or (
              sapwood_consumergroup_lost_records_total > 0
                unless last_over_time(sapwood_consumergroup_lost_records_total[1h] offset 1h)
            )
        labels:
          severity: critical
        annotations:
          summary: "Records of {{ $labels.topic }} on {{ $labels.instance }} were deleted before {{ $labels.consumergroup }} had committed them"
          action: Raise the topic's retention so that no more go, then find why the group is behind.
          runbook: docs/operations.md#sapwoodgrouplostrecords

      - alert: SapwoodTransactionHanging
        # A third more than the default transaction.max.timeout.ms.
        expr: sapwood_transaction_oldest_age_seconds > 1200
        labels:
          severity: critical
        annotations:
          summary: "A transaction on {{ $labels.instance }} has been open for {{ $value | humanizeDuration }}"
          action: Check for offline partitions, then run sapwood transaction find-hanging.
          runbook: docs/operations.md#sapwoodtransactionhanging

      - alert: SapwoodCertificateExpiring
        expr: sapwood_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels:
          severity: warning
        annotations:
          summary: "The certificate of {{ $labels.listener }} on {{ $labels.instance }} has under a week left"
          action: Replace its file. The broker reloads it by itself.
          runbook: docs/operations.md#sapwoodcertificateexpiring

  - name: sapwood-capacity
    rules:
      - alert: SapwoodShardBusy
        expr: rate(sapwood_shard_busy_seconds_total[5m]) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is {{ $value | humanizePercentage }} busy"
          action: Run sapwood top, to see whether one shard is busy or all are.
          runbook: docs/operations.md#sapwoodshardbusy

      - alert: SapwoodMemoryHigh
        expr: sapwood_memory_pressure_ratio > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory for requests or responses"
          action: Check sync p99. If the disk keeps up, raise sapwood.memory.bytes.
          runbook: docs/operations.md#sapwoodmemoryhigh

      - alert: SapwoodDescriptorsHigh
        # Connections are refused well before the process's limit, part of which is for segments.
        expr: |
          process_open_fds{job="sapwood"} / process_max_fds{job="sapwood"} > 0.9
            or sapwood_connections / sapwood_connections_max > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors"
          action: Look for a client that leaks connections, or else raise the hard limit.
          runbook: docs/operations.md#sapwooddescriptorshigh

      - alert: SapwoodNearLimit
        # Some limits begin to refuse their heaviest user at seven eighths.
        expr: sapwood_limit_usage / sapwood_limit_max > 0.7
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its limit on {{ $labels.limit }}"
          action: Look for a client that leaks them, or else raise the limit.
          runbook: docs/operations.md#sapwoodnearlimit

      - alert: SapwoodTooFewPartitions
        # Only measured groups have this series. Internal topics must not grow.
        expr: |
          sapwood_consumergroup_recommended_partitions{topic!~"__consumer_offsets|__transaction_state"}
            > ignoring (consumergroup) group_left kafka_topic_partitions
        for: 1h
        labels:
          severity: info
        annotations:
          summary: '{{ $labels.consumergroup }} needs {{ $value | printf "%.0f" }} partitions of {{ $labels.topic }} on {{ $labels.instance }}, which is more than it has'
          action: Run sapwood advise on the topic, to see what the count rests on.
          runbook: docs/operations.md#sapwoodtoofewpartitions

      - alert: SapwoodPartitionSkew
        # Under 1 MB/s, an uneven topic does no harm.
        expr: |
          max by (job, instance, topic) (rate(sapwood_partition_ingress_bytes_total[5m]))
            / avg by (job, instance, topic) (rate(sapwood_partition_ingress_bytes_total[5m])) > 2
            and sum by (job, instance, topic) (rate(sapwood_partition_ingress_bytes_total[5m])) > 1e6
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "A partition of {{ $labels.topic }} on {{ $labels.instance }} takes {{ $value | humanize }} times the mean"
          action: Find the partition on the topics dashboard, and look for a hot key in it.
          runbook: docs/operations.md#sapwoodpartitionskew

      - alert: SapwoodNotOnIoUring
        expr: sapwood_io_backend_info{backend!="uring"}
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} runs on the {{ $labels.backend }} I/O back end"
          action: Run sapwood doctor where the broker runs, for the cause and its remedy.
          runbook: docs/operations.md#sapwoodnotoniouring
