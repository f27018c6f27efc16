# Prometheus rules for both services. docs/guides/monitoring.md says what to do about each alert.
#
# Replicas of one service are those that share the labels cluster, namespace and job, whatever their
# values; the first two may be absent. Alerts about placement read the leader alone, since a follower
# may be behind, and drop `instance`, so that a failover does not restart them.
#
# Critical alerts are meant to page, and warnings to wait for working hours. Where one cause would
# set off two rules, `unless` keeps the one that says more.
groups:
  - name: steelyard
    rules:
      - alert: SteelyardReplicaDown
        expr: |
          up == 0
          and on (cluster, namespace, job, instance) last_over_time(steelyard_build_info[1d])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: SteelyardConfigRefused
        expr: steelyard_config_last_reload_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its configuration, and would not start again."

  - name: steelyard-allocator
    rules:
      - alert: SteelyardNoLeader
        expr: |
          group by (cluster, namespace, job) (last_over_time(steelyard_allocator_leader[1d]))
          unless on (cluster, namespace, job) steelyard_allocator_leader == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No allocator is placing targets.

      - alert: SteelyardSeveralLeaders
        # The inner count is for a replica that two collectors scrape. Replicas that only hash
        # reach the same answer with no election.
        expr: |
          count by (cluster, namespace, job) (
            count by (cluster, namespace, job, instance) (steelyard_allocator_leader == 1)
          ) > 1
          unless min by (cluster, namespace, job) (steelyard_allocator_replicas_can_agree) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} allocators are placing the same targets."

      - alert: SteelyardReplicaOutOfSync
        expr: steelyard_allocator_in_sync == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} may be behind the leader, and answers polls with 503."

      - alert: SteelyardStateNotStored
        expr: steelyard_allocator_state_last_write_successful == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot store changes, so a restart would lose them."

      - alert: SteelyardTargetsUnassigned
        expr: |
          max by (cluster, namespace, job) (
            steelyard_allocator_unassigned_targets > 0
            and on (cluster, namespace, job, instance) steelyard_allocator_leader == 1
          )
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Targets that no collector scrapes: {{ $value }}."

      # Only the leader exports the series of this rule and the next two. Unassigned and failing
      # targets have rules of their own. The cause is dropped, so that a change does not restart it.
      - alert: SteelyardTargetsUnscraped
        expr: |
          sum by (cluster, namespace, job) (
            max by (cluster, namespace, job, cause) (
              steelyard_allocator_unscraped_targets{cause!~"unassigned|failing"}
            )
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Targets that have an owner, but no recent scrape: {{ $value }}."

      # In a large fleet some target is always down, so this takes a share.
      - alert: SteelyardScrapesFailing
        expr: |
          max by (cluster, namespace, job) (
            steelyard_allocator_unscraped_targets{cause="failing"}
            / ignoring (cause) sum without (weight_source) (steelyard_allocator_targets)
          ) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Scrapes of {{ humanizePercentage $value }} of the targets fail.

      - alert: SteelyardCollectorFaulty
        expr: max by (cluster, namespace, job, collector) (steelyard_allocator_collector_fault)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.collector }} fails scrapes, refuses data or has stopped reporting."

      - alert: SteelyardCollectorLost
        expr: |
          max by (cluster, namespace, job) (
            steelyard_allocator_collectors{state="lost"} > 0
            and on (cluster, namespace, job, instance) steelyard_allocator_leader == 1
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Collectors that are unready or have stopped polling: {{ $value }}."

      # A collector that restarts at once is never `lost`. Whichever replica leads counts the crash.
      - alert: SteelyardCollectorCrashed
        expr: |
          sum by (cluster, namespace, job, cause) (
            increase(steelyard_allocator_collector_losses_total{cause=~"oom_killed|crashed"}[30m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "A collector's container has ended in the last 30 minutes: {{ $labels.cause }}."

      # Probation lasts 5 minutes and doubles with each relapse, so this takes a third loss.
      - alert: SteelyardCollectorFlapping
        expr: |
          max by (cluster, namespace, job) (
            steelyard_allocator_collectors{state="probation"} > 0
            and on (cluster, namespace, job, instance) steelyard_allocator_leader == 1
          )
          unless on (cluster, namespace, job)
          increase(steelyard_allocator_collector_losses_total{cause=~"oom_killed|crashed"}[1h]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Collectors that keep being lost and coming back: {{ $value }}."

      - alert: SteelyardTooFewCollectors
        expr: max by (cluster, namespace, job, pool) (steelyard_allocator_pool_missing_collectors) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} needs more collectors than it has. Missing: {{ $value }}."

      - alert: SteelyardSuspectTargets
        expr: |
          max by (cluster, namespace, job) (
            steelyard_allocator_suspect_targets > 0
            and on (cluster, namespace, job, instance) steelyard_allocator_leader == 1
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Targets that may be crashing their collectors: {{ $value }}."

      - alert: SteelyardOversizeTargets
        expr: |
          max by (cluster, namespace, job) (
            steelyard_allocator_oversize_targets > 0
            and on (cluster, namespace, job, instance) steelyard_allocator_leader == 1
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Targets that are larger than max_load: {{ $value }}."

      - alert: SteelyardTargetOutgrowsCollectors
        expr: max by (cluster, namespace, job) (steelyard_allocator_outgrowing_targets > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Targets that are near the largest collector's memory limit: {{ $value }}."

      - alert: SteelyardCollectorsUneven
        expr: |
          max by (cluster, namespace, job) (
            steelyard_allocator_imbalance_ratio > 1.5
            and on (cluster, namespace, job, instance) steelyard_allocator_leader == 1
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The heaviest collector carries {{ printf "%.2f" $value }} times its share.

      - alert: SteelyardHandoffsNeverEnd
        expr: |
          max by (cluster, namespace, job) (
            steelyard_allocator_moving_targets > 0
            and on (cluster, namespace, job, instance) steelyard_allocator_leader == 1
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Targets have been moving, and so scraped twice, for an hour. Now: {{ $value }}."

      - alert: SteelyardUnlistedCollector
        expr: |
          sum by (cluster, namespace, job) (
            rate(steelyard_allocator_unlisted_collector_polls_total[5m])
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A collector that the allocator does not know is polling, and gets no targets.

      - alert: SteelyardJobNotReady
        expr: |
          max by (cluster, namespace, job, job_name) (
            steelyard_allocator_job_ready == 0
            and on (cluster, namespace, job, instance) steelyard_allocator_leader == 1
          )
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The targets of {{ $labels.job_name }} are not known, so its polls get 503.

      - alert: SteelyardDiscoveryFailing
        expr: |
          max by (cluster, namespace, job, job_name) (
            steelyard_allocator_failing_sources > 0 unless steelyard_allocator_job_ready == 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Discovery fails for {{ $labels.job_name }}, which keeps its last targets.

      - alert: SteelyardMonitorsSkipped
        expr: max by (cluster, namespace, job) (steelyard_allocator_skipped_monitors > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Monitors that are invalid, and give no job: {{ $value }}."

      - alert: SteelyardInputFailing
        expr: |
          max by (cluster, namespace, job, input) (
            steelyard_allocator_input_problems{input!="monitors"} > 0
            or (
              steelyard_allocator_input_problems{input="monitors"} > 0
              unless ignoring (input) steelyard_allocator_skipped_monitors > 0
            )
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The allocator cannot keep its list of {{ $labels.input }} up to date."

      - alert: SteelyardMetricsdLinkDown
        expr: max by (cluster, namespace, job, pipeline) (steelyard_allocator_metricsd_connected) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The allocator cannot read the pipeline {{ $labels.pipeline }} from metricsd.

      - alert: SteelyardLoadsNotMeasured
        expr: |
          max by (cluster, namespace, job) (
            steelyard_allocator_measured_ratio < 0.5
            and on (cluster, namespace, job, instance) steelyard_allocator_metricsd_connected == 1
            unless steelyard_allocator_stale_size_targets
            / sum without (weight_source) (steelyard_allocator_targets) > 0.25
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Only {{ humanizePercentage $value }} of the targets have a fresh size.

      - alert: SteelyardSizesStale
        expr: |
          max by (cluster, namespace, job) (
            steelyard_allocator_stale_size_targets
            / sum without (weight_source) (steelyard_allocator_targets)
          ) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ humanizePercentage $value }} of the targets are balanced by an old size."

      - alert: SteelyardSamplingFailing
        expr: |
          max by (cluster, namespace, job) (
            steelyard_allocator_sampling_error_targets
            / sum without (weight_source) (steelyard_allocator_targets) > 0.25
            unless steelyard_allocator_stale_size_targets
            / sum without (weight_source) (steelyard_allocator_targets) > 0.25
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ humanizePercentage $value }} of the targets cannot be sampled for their size."

      - alert: SteelyardLoadKeysShared
        expr: max by (cluster, namespace, job) (steelyard_allocator_shared_load_key_targets) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Targets that may be given another target's size: {{ $value }}."

      # The other outcomes pass by themselves.
      - alert: SteelyardReportsRefused
        expr: |
          sum by (cluster, namespace, job, outcome) (
            rate(steelyard_allocator_report_requests_total{
              outcome=~"unauthenticated|unsupported|invalid|too_large"
            }[5m])
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Collectors' reports are refused as {{ $labels.outcome }}."

      # A few reports are ignored when targets go away, and whenever a batch is sent twice.
      - alert: SteelyardReportsIgnored
        expr: |
          sum by (cluster, namespace, job, collector) (
            rate(steelyard_allocator_reported_scrapes_total{result!="matched"}[10m])
          )
          / sum by (cluster, namespace, job, collector) (
            rate(steelyard_allocator_reported_scrapes_total[10m])
          ) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ humanizePercentage $value }} of the reports from {{ $labels.collector }} are
            unmatched or untimely.

  # A shadow step affects no ranking, so it must set off no rule. Only such a step has the series
  # steelyard_step_shadow_requests_total, and it does not put a datasource in use.
  - name: steelyard-metricsd
    rules:
      - alert: SteelyardMetricsdDown
        expr: |
          group by (cluster, namespace, job) (last_over_time(steelyard_pipeline_subjects[1d]))
          unless on (cluster, namespace, job) steelyard_pipeline_subjects
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No metricsd can be scraped.

      - alert: SteelyardDatasourceStale
        expr: |
          max by (cluster, namespace, job, datasource) (
            steelyard_datasource_stale == 1 unless steelyard_datasource_in_use == 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The datasource {{ $labels.datasource }} has no recent result.

      # A query that has results is passed over, since one side of `a or b` may rightly be empty.
      - alert: SteelyardSelectorMatchesNothing
        expr: |
          max by (cluster, namespace, job, datasource) (
            steelyard_datasource_unmatched_selectors > 0 and steelyard_datasource_series == 0
            unless steelyard_datasource_in_use == 0
            unless steelyard_datasource_stale == 1
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The datasource {{ $labels.datasource }} selects a metric that is misspelt, or not scraped."

      - alert: SteelyardStepMapsNothing
        expr: |
          max by (cluster, namespace, job, pipeline, kind, step) (
            steelyard_step_unmapped_series > 0 and steelyard_step_subjects == 0
            unless steelyard_step_shadow_requests_total
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            No series of the {{ $labels.kind }} {{ $labels.step }} in {{ $labels.pipeline }}
            maps to a subject.

      # This rule and the next pass over a pipeline with no weigher: a query such as `up == 0`
      # knows only the hosts that it excludes.
      - alert: SteelyardMostSubjectsExcluded
        expr: |
          max by (cluster, namespace, job, pipeline) (
            steelyard_pipeline_excluded_subjects / steelyard_pipeline_subjects > 0.5
            and on (cluster, namespace, job, instance, pipeline)
            (steelyard_step_subjects{kind="weigher"} > 0 unless steelyard_step_shadow_requests_total)
            unless steelyard_pipeline_excludes_all == 1
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} excludes {{ humanizePercentage $value }} of its subjects."

      - alert: SteelyardUnknownCandidates
        expr: |
          sum by (cluster, namespace, job, pipeline) (
            rate(steelyard_pipeline_unknown_candidates_total[15m]) > 0
            and on (cluster, namespace, job, instance, pipeline)
            (steelyard_step_subjects{kind="weigher"} unless steelyard_step_shadow_requests_total)
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is asked about hosts that it has no data for."

      - alert: SteelyardPipelineExcludesAll
        expr: |
          max by (cluster, namespace, job, pipeline) (steelyard_pipeline_excludes_all) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} excludes every host, so nothing can be placed."

      # One request that fits nowhere is no fault, even in a quiet cloud. Refusals are remembered for
      # 15 minutes, so this keeps quiet for as long after the rule above has fired.
      - alert: SteelyardAllCandidatesRejected
        expr: |
          (
            sum by (cluster, namespace, job, pipeline) (increase(steelyard_pipeline_all_rejected_total[10m])) >= 3
            and sum by (cluster, namespace, job, pipeline) (rate(steelyard_pipeline_all_rejected_total[10m]))
            / sum by (cluster, namespace, job, pipeline) (rate(steelyard_pipeline_rankings_total[10m])) > 0.5
            or max by (cluster, namespace, job, pipeline) (steelyard_pipeline_refused_in_a_row) > 0
          )
          unless on (cluster, namespace, job, pipeline)
          max_over_time(min_over_time(steelyard_pipeline_excludes_all[3m])[15m:1m]) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} leaves most requests with no host."

      - alert: SteelyardFilterSuspended
        expr: |
          max by (cluster, namespace, job, pipeline, step) (
            steelyard_step_suspended == 1 unless steelyard_step_shadow_requests_total
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The filter {{ $labels.step }} in {{ $labels.pipeline }} is suspended, and excludes no host."

      - alert: SteelyardClientsOutdated
        expr: |
          max by (cluster, namespace, job, pipeline) (steelyard_pipeline_outdated_watchers) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "An old client of {{ $labels.pipeline }} ignores the steps that depend on the request."

      # Resources may be applied in any order, so an error can pass by itself.
      - alert: SteelyardResourcesRefused
        expr: |
          max by (cluster, namespace, job) (steelyard_config_resource_errors) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Errors in the cluster's Datasources, Knowledges and Pipelines: {{ $value }}."

      - alert: SteelyardClusterAccessFailing
        expr: |
          max by (cluster, namespace, job) (steelyard_config_cluster_problems) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "metricsd cannot read the cluster's resources, or cannot write their status."

      # The wait outlasts a rolling update. The three causes left out have alerts of their own.
      - alert: SteelyardConfigsDiffer
        expr: |
          count by (cluster, namespace, job) (group by (cluster, namespace, job, hash) (steelyard_config_info)) > 1
          unless on (cluster, namespace, job) (
            steelyard_config_last_reload_successful == 0
            or steelyard_config_resource_errors > 0
            or steelyard_config_cluster_problems > 0
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "metricsd's replicas run {{ $value }} different configurations."

      # A peer that is down is reported by SteelyardReplicaDown.
      - alert: SteelyardPeerUnreachable
        expr: |
          min by (cluster, namespace, job, peer) (steelyard_peer_connected) == 0
          unless on (cluster, namespace, job) (
            up == 0 and on (cluster, namespace, job, instance) last_over_time(steelyard_build_info[1d])
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A replica cannot see the reservations of {{ $labels.peer }}."

      # The wait is longer than the range, so one burst of drops after an outage does not fire.
      - alert: SteelyardDecisionsNotRecorded
        expr: |
          steelyard_decision_store_failing == 1
          or sum without (cause) (rate(steelyard_decision_records_dropped_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is losing records of its decisions, or cannot store them."
