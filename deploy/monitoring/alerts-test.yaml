# promtool test rules deploy/monitoring/alerts-test.yaml
#
# There is one sample a minute. The jobs are named east and west, to show that no rule needs a
# certain name and that one fleet does not hide another's trouble.
rule_files: [alerts.yaml]
tests:
  - name: a replica that is down, beside another program that is
    input_series:
      - {series: 'up{job="east", instance="a"}', values: 1x4 0x30}
      - {series: 'steelyard_build_info{job="east", instance="a", version="1"}', values: 1x4 stale}
      - {series: 'up{job="node", instance="n"}', values: 0x35}
    alert_rule_test:
      - {alertname: SteelyardReplicaDown, eval_time: 12m}
      - alertname: SteelyardReplicaDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: east, instance: a}
            exp_annotations: {summary: a cannot be scraped.}

  - name: a replica's own troubles, until they are mended
    input_series:
      - {series: 'steelyard_config_last_reload_successful{instance="a"}', values: 0x14 1x5}
      - {series: 'steelyard_allocator_in_sync{instance="a"}', values: 1x20}
      - {series: 'steelyard_allocator_in_sync{instance="b"}', values: 0x14 1x5}
      - {series: 'steelyard_allocator_state_last_write_successful{instance="a"}', values: 0x14 1x5}
    alert_rule_test:
      - alertname: SteelyardConfigRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a refused its configuration, and would not start again."}
      - alertname: SteelyardReplicaOutOfSync
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "b may be behind the leader, and answers polls with 503."}
      - alertname: SteelyardStateNotStored
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a cannot store changes, so a restart would lose them."}
      - {alertname: SteelyardConfigRefused, eval_time: 20m}
      - {alertname: SteelyardReplicaOutOfSync, eval_time: 20m}
      - {alertname: SteelyardStateNotStored, eval_time: 20m}

  - name: one crash, though its leader then restarts, but not a scale-in
    input_series:
      - series: 'steelyard_allocator_collector_losses_total{job="east", cause="oom_killed"}'
        values: 0x4 1x4 0x40
      - series: 'steelyard_allocator_collector_losses_total{job="west", cause="removed"}'
        values: 0x4 3x45
    alert_rule_test:
      - {alertname: SteelyardCollectorCrashed, eval_time: 4m}
      - alertname: SteelyardCollectorCrashed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: east, cause: oom_killed}
            exp_annotations:
              summary: "A collector's container has ended in the last 30 minutes: oom_killed."
      - {alertname: SteelyardCollectorCrashed, eval_time: 40m}

  - name: a failover is quiet, but nobody leading is not, nor is every replica vanishing
    input_series:
      - {series: 'steelyard_allocator_leader{job="east", instance="a"}', values: 1x4 0x30}
      - {series: 'steelyard_allocator_leader{job="east", instance="b"}', values: 0x5 1x9 0x20}
      - {series: 'steelyard_allocator_leader{job="west", instance="c"}', values: 1x24 stale}
    alert_rule_test:
      - {alertname: SteelyardNoLeader, eval_time: 15m}
      - {alertname: SteelyardSeveralLeaders, eval_time: 15m}
      - alertname: SteelyardNoLeader
        eval_time: 24m
        exp_alerts:
          - &east-has-no-leader
            exp_labels: {severity: critical, job: east}
            exp_annotations: &no-leader {summary: No allocator is placing targets.}
      - alertname: SteelyardNoLeader
        eval_time: 35m
        exp_alerts:
          - *east-has-no-leader
          - {exp_labels: {severity: critical, job: west}, exp_annotations: *no-leader}

  - name: two leaders, but not one that is scraped twice, nor one in each namespace
    input_series:
      - {series: 'steelyard_allocator_leader{namespace="x", instance="a"}', values: 1x15}
      - {series: 'steelyard_allocator_leader{namespace="x", instance="b"}', values: 1x15}
      - {series: 'steelyard_allocator_leader{namespace="y", instance="c", collector="0"}', values: 1x15}
      - {series: 'steelyard_allocator_leader{namespace="y", instance="c", collector="1"}', values: 1x15}
      - {series: 'steelyard_allocator_leader{namespace="z", instance="d"}', values: 1x15}
    alert_rule_test:
      - alertname: SteelyardSeveralLeaders
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: x}
            exp_annotations: {summary: 2 allocators are placing the same targets.}

  - name: trouble that both replicas show is one alert, which outlasts a failover
    input_series:
      - {series: 'steelyard_allocator_leader{instance="a"}', values: 1x59 0x5}
      - {series: 'steelyard_allocator_leader{instance="b"}', values: 0x59 1x5}
      - {series: 'steelyard_allocator_unassigned_targets{instance="a"}', values: 7x65}
      - {series: 'steelyard_allocator_unassigned_targets{instance="b"}', values: 7x65}
      - {series: 'steelyard_allocator_collectors{instance="a", state="lost"}', values: 1x65}
      - {series: 'steelyard_allocator_collectors{instance="b", state="lost"}', values: 1x65}
      - {series: 'steelyard_allocator_collectors{instance="b", state="active"}', values: 9x65}
      - {series: 'steelyard_allocator_suspect_targets{instance="a"}', values: 3x65}
      - {series: 'steelyard_allocator_suspect_targets{instance="b"}', values: 3x65}
      - {series: 'steelyard_allocator_outgrowing_targets{instance="a"}', values: 1x65}
      - {series: 'steelyard_allocator_oversize_targets{instance="a"}', values: 2x65}
      - {series: 'steelyard_allocator_oversize_targets{instance="b"}', values: 2x65}
      - {series: 'steelyard_allocator_imbalance_ratio{instance="a"}', values: 1.583x65}
      - {series: 'steelyard_allocator_imbalance_ratio{instance="b"}', values: 1.583x65}
      - {series: 'steelyard_allocator_moving_targets{instance="a"}', values: 4x65}
      - {series: 'steelyard_allocator_moving_targets{instance="b"}', values: 4x65}
      - {series: 'steelyard_allocator_job_ready{instance="a", job_name="apps"}', values: 0x65}
      - {series: 'steelyard_allocator_job_ready{instance="b", job_name="apps"}', values: 0x65}
    alert_rule_test:
      - alertname: SteelyardTargetsUnassigned
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Targets that no collector scrapes: 7."}
      - alertname: SteelyardCollectorLost
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Collectors that are unready or have stopped polling: 1."}
      - alertname: SteelyardSuspectTargets
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Targets that may be crashing their collectors: 3."}
      - alertname: SteelyardTargetOutgrowsCollectors
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Targets that are near the largest collector's memory limit: 1."}
      - alertname: SteelyardOversizeTargets
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Targets that are larger than max_load: 2."}
      - alertname: SteelyardCollectorsUneven
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The heaviest collector carries 1.58 times its share.}
      - alertname: SteelyardHandoffsNeverEnd
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Targets have been moving, and so scraped twice, for an hour. Now: 4."
      - alertname: SteelyardJobNotReady
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: critical, job_name: apps}
            exp_annotations: {summary: "The targets of apps are not known, so its polls get 503."}

  - name: trouble that only a follower still shows is none
    input_series:
      - {series: 'steelyard_allocator_leader{instance="a"}', values: 1x65}
      - {series: 'steelyard_allocator_leader{instance="b"}', values: 0x65}
      - {series: 'steelyard_allocator_unassigned_targets{instance="a"}', values: 0x65}
      - {series: 'steelyard_allocator_unassigned_targets{instance="b"}', values: 7x65}
      - {series: 'steelyard_allocator_collectors{instance="a", state="active"}', values: 9x65}
      - {series: 'steelyard_allocator_collectors{instance="a", state="lost"}', values: 0x65}
      - {series: 'steelyard_allocator_collectors{instance="b", state="lost"}', values: 1x65}
      - {series: 'steelyard_allocator_suspect_targets{instance="a"}', values: 0x65}
      - {series: 'steelyard_allocator_suspect_targets{instance="b"}', values: 3x65}
      - {series: 'steelyard_allocator_outgrowing_targets{instance="a"}', values: 0x65}
      - {series: 'steelyard_allocator_oversize_targets{instance="a"}', values: 0x65}
      - {series: 'steelyard_allocator_oversize_targets{instance="b"}', values: 2x65}
      - {series: 'steelyard_allocator_imbalance_ratio{instance="a"}', values: 1.1x65}
      - {series: 'steelyard_allocator_imbalance_ratio{instance="b"}', values: 1.583x65}
      - {series: 'steelyard_allocator_moving_targets{instance="a"}', values: 4x30 0 4x35}
      - {series: 'steelyard_allocator_moving_targets{instance="b"}', values: 4x65}
      - {series: 'steelyard_allocator_job_ready{instance="a", job_name="apps"}', values: 1x65}
      - {series: 'steelyard_allocator_job_ready{instance="b", job_name="apps"}', values: 0x65}
    alert_rule_test:
      - {alertname: SteelyardTargetsUnassigned, eval_time: 62m}
      - {alertname: SteelyardCollectorLost, eval_time: 62m}
      - {alertname: SteelyardSuspectTargets, eval_time: 62m}
      - {alertname: SteelyardTargetOutgrowsCollectors, eval_time: 62m}
      - {alertname: SteelyardOversizeTargets, eval_time: 62m}
      - {alertname: SteelyardCollectorsUneven, eval_time: 62m}
      - {alertname: SteelyardHandoffsNeverEnd, eval_time: 62m}
      - {alertname: SteelyardJobNotReady, eval_time: 62m}

  - name: the allocator's inputs fail for twenty minutes
    input_series:
      - {series: 'steelyard_allocator_unlisted_collector_polls_total{instance="a"}', values: 0+2x20 40x10}
      - {series: 'steelyard_allocator_failing_sources{instance="a", job_name="apps"}', values: 1x20 0x10}
      - {series: 'steelyard_allocator_skipped_monitors{instance="a"}', values: 2x20 0x10}
      - {series: 'steelyard_allocator_metricsd_connected{instance="a", pipeline="load"}', values: 0x20 1x10}
    alert_rule_test:
      - alertname: SteelyardUnlistedCollector
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A collector that the allocator does not know is polling, and gets no targets.
      - alertname: SteelyardDiscoveryFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job_name: apps}
            exp_annotations: {summary: "Discovery fails for apps, which keeps its last targets."}
      - alertname: SteelyardMonitorsSkipped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Monitors that are invalid, and give no job: 2."}
      - alertname: SteelyardMetricsdLinkDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: load}
            exp_annotations: {summary: The allocator cannot read the pipeline load from metricsd.}
      - {alertname: SteelyardUnlistedCollector, eval_time: 30m}
      - {alertname: SteelyardDiscoveryFailing, eval_time: 30m}
      - {alertname: SteelyardMonitorsSkipped, eval_time: 30m}
      - {alertname: SteelyardMetricsdLinkDown, eval_time: 30m}

  - name: few loads are measured, which matters only to an allocator that reads metricsd
    input_series:
      - {series: 'steelyard_allocator_measured_ratio{job="east", instance="a"}', values: 0.2x35 0.9x5}
      - {series: 'steelyard_allocator_metricsd_connected{job="east", instance="a", pipeline="load"}', values: 1x40}
      - {series: 'steelyard_allocator_measured_ratio{job="west", instance="c"}', values: 0x40}
    alert_rule_test:
      - alertname: SteelyardLoadsNotMeasured
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: east}
            exp_annotations: {summary: Only 20% of the targets have a fresh size.}
      - {alertname: SteelyardLoadsNotMeasured, eval_time: 40m}

  - name: unscraped targets are one alert, through a failover and a change of cause
    input_series:
      - {series: 'steelyard_allocator_unscraped_targets{job="east", instance="a", cause="not_reported"}', values: 4x2 stale}
      - {series: 'steelyard_allocator_unscraped_targets{job="east", instance="b", cause="not_polled"}', values: _x3 4x6 0x5}
      - {series: 'steelyard_allocator_unscraped_targets{job="east", instance="b", cause="refused"}', values: _x3 1x6 0x5}
      - {series: 'steelyard_allocator_unscraped_targets{job="west", instance="c", cause="unassigned"}', values: 7x15}
      - {series: 'steelyard_allocator_unscraped_targets{job="west", instance="c", cause="failing"}', values: 7x15}
      - {series: 'steelyard_allocator_collector_fault{instance="a", collector="c1", fault="suspected"}', values: 1x2 stale}
      - {series: 'steelyard_allocator_collector_fault{instance="a", collector="c1", fault="fails_scrapes"}', values: _x3 1x6 stale}
    alert_rule_test:
      - {alertname: SteelyardTargetsUnscraped, eval_time: 4m}
      - alertname: SteelyardTargetsUnscraped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: east}
            exp_annotations: {summary: "Targets that have an owner, but no recent scrape: 5."}
      - alertname: SteelyardCollectorFaulty
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, collector: c1}
            exp_annotations: {summary: "c1 fails scrapes, refuses data or has stopped reporting."}
      - {alertname: SteelyardTargetsUnscraped, eval_time: 12m}
      - {alertname: SteelyardCollectorFaulty, eval_time: 12m}

  - name: many targets that are down, or keep an old size, but not a few
    input_series:
      - {series: 'steelyard_allocator_targets{job="east", instance="a", weight_source="measured"}', values: 80x40}
      - {series: 'steelyard_allocator_targets{job="east", instance="a", weight_source="default"}', values: 20x40}
      - {series: 'steelyard_allocator_targets{job="east", instance="b", weight_source="measured"}', values: 100x40}
      - {series: 'steelyard_allocator_unscraped_targets{job="east", instance="a", cause="failing"}', values: 20x35 3x5}
      - {series: 'steelyard_allocator_stale_size_targets{job="east", instance="a"}', values: 80x35 3x5}
    alert_rule_test:
      - alertname: SteelyardScrapesFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: east}
            exp_annotations: {summary: Scrapes of 20% of the targets fail.}
      - alertname: SteelyardSizesStale
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: east}
            exp_annotations: {summary: 80% of the targets are balanced by an old size.}
      - {alertname: SteelyardScrapesFailing, eval_time: 40m}
      - {alertname: SteelyardSizesStale, eval_time: 40m}

  - name: reports that are refused for good, but not those that are sent again
    input_series:
      - {series: 'steelyard_allocator_report_requests_total{outcome="unauthenticated"}', values: 0+6x15 90x15}
      - {series: 'steelyard_allocator_report_requests_total{outcome="unavailable"}', values: 0+6x30}
    alert_rule_test:
      - alertname: SteelyardReportsRefused
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: unauthenticated}
            exp_annotations: {summary: "Collectors' reports are refused as unauthenticated."}
      - {alertname: SteelyardReportsRefused, eval_time: 25m}

  - name: shared keys, and many ignored reports, but not a few
    input_series:
      - {series: 'steelyard_allocator_shared_load_key_targets{instance="a"}', values: 2x62 0x20}
      - {series: 'steelyard_allocator_reported_scrapes_total{collector="c0", result="matched"}', values: 0+100x80}
      - {series: 'steelyard_allocator_reported_scrapes_total{collector="c0", result="unmatched"}', values: 0+5x80}
      - {series: 'steelyard_allocator_reported_scrapes_total{collector="c1", result="matched"}', values: 0+60x80}
      - {series: 'steelyard_allocator_reported_scrapes_total{collector="c1", result="untimely"}', values: 0+60x62 3720x18}
    alert_rule_test:
      - alertname: SteelyardLoadKeysShared
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Targets that may be given another target's size: 2."}
      - alertname: SteelyardReportsIgnored
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, collector: c1}
            exp_annotations: {summary: 50% of the reports from c1 are unmatched or untimely.}
      - {alertname: SteelyardLoadKeysShared, eval_time: 75m}
      - {alertname: SteelyardReportsIgnored, eval_time: 75m}

  - name: one metricsd goes, and then the other
    input_series:
      - {series: 'steelyard_pipeline_subjects{job="east", instance="a", pipeline="vms"}', values: 9x4 stale}
      - {series: 'steelyard_pipeline_subjects{job="east", instance="b", pipeline="vms"}', values: 9x15 stale}
    alert_rule_test:
      - {alertname: SteelyardMetricsdDown, eval_time: 15m}
      - alertname: SteelyardMetricsdDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, job: east}
            exp_annotations: {summary: No metricsd can be scraped.}

  - name: a datasource is stale on one replica
    input_series:
      - {series: 'steelyard_datasource_stale{instance="a", datasource="idle"}', values: 1x10 0x5}
      - {series: 'steelyard_datasource_stale{instance="b", datasource="idle"}', values: 0x15}
    alert_rule_test:
      - alertname: SteelyardDatasourceStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, datasource: idle}
            exp_annotations: {summary: The datasource idle has no recent result.}
      - {alertname: SteelyardDatasourceStale, eval_time: 15m}

  - name: a step maps none of its series and then some, while another has no series to map
    input_series:
      - {series: 'steelyard_step_unmapped_series{pipeline="vms", kind="weigher", step="idle"}', values: 9x20 1x5}
      - {series: 'steelyard_step_subjects{pipeline="vms", kind="weigher", step="idle"}', values: 0x20 8x5}
      - {series: 'steelyard_step_unmapped_series{pipeline="vms", kind="filter", step="irq"}', values: 0x25}
      - {series: 'steelyard_step_subjects{pipeline="vms", kind="filter", step="irq"}', values: 0x25}
    alert_rule_test:
      - alertname: SteelyardStepMapsNothing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: vms, kind: weigher, step: idle}
            exp_annotations: {summary: No series of the weigher idle in vms maps to a subject.}
      - {alertname: SteelyardStepMapsNothing, eval_time: 25m}

  - name: excluded and unknown hosts, which are ordinary in a pipeline that only filters
    input_series:
      - {series: 'steelyard_step_subjects{pipeline="vms", kind="weigher"}', values: 10x60}
      - {series: 'steelyard_pipeline_subjects{pipeline="vms"}', values: 10x60}
      - {series: 'steelyard_pipeline_excluded_subjects{pipeline="vms"}', values: 8x35 2x25}
      - {series: 'steelyard_pipeline_unknown_candidates_total{pipeline="vms"}', values: 0+1x35 35x25}
      - {series: 'steelyard_step_subjects{pipeline="down", kind="filter"}', values: 1x60}
      - {series: 'steelyard_pipeline_subjects{pipeline="down"}', values: 1x60}
      - {series: 'steelyard_pipeline_excluded_subjects{pipeline="down"}', values: 1x60}
      - {series: 'steelyard_pipeline_unknown_candidates_total{pipeline="down"}', values: 0+9x60}
    alert_rule_test:
      - alertname: SteelyardMostSubjectsExcluded
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: vms}
            exp_annotations: {summary: vms excludes 80% of its subjects.}
      - alertname: SteelyardUnknownCandidates
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: vms}
            exp_annotations: {summary: vms is asked about hosts that it has no data for.}
      - {alertname: SteelyardMostSubjectsExcluded, eval_time: 60m}
      - {alertname: SteelyardUnknownCandidates, eval_time: 60m}

  - name: most calls leave no host, and then few do, while another pipeline has no calls
    input_series:
      - {series: 'steelyard_pipeline_rankings_total{pipeline="vms"}', values: 0+4x40}
      - {series: 'steelyard_pipeline_all_rejected_total{pipeline="vms"}', values: 0+3x20 61+1x19}
      - {series: 'steelyard_pipeline_rankings_total{pipeline="load"}', values: 0x40}
      - {series: 'steelyard_pipeline_all_rejected_total{pipeline="load"}', values: 0x40}
    alert_rule_test:
      - alertname: SteelyardAllCandidatesRejected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: vms}
            exp_annotations: {summary: vms leaves most requests with no host.}
      - {alertname: SteelyardAllCandidatesRejected, eval_time: 40m}

  - name: replicas with no election are at fault only if they cannot agree
    input_series:
      - {series: 'steelyard_allocator_leader{job="east", instance="a"}', values: 1x15}
      - {series: 'steelyard_allocator_leader{job="east", instance="b"}', values: 1x15}
      - {series: 'steelyard_allocator_replicas_can_agree{job="east", instance="a"}', values: 1x15}
      - {series: 'steelyard_allocator_replicas_can_agree{job="east", instance="b"}', values: 0x15}
      - {series: 'steelyard_allocator_leader{job="west", instance="c"}', values: 1x15}
      - {series: 'steelyard_allocator_leader{job="west", instance="d"}', values: 1x15}
      - {series: 'steelyard_allocator_replicas_can_agree{job="west", instance="c"}', values: 1x15}
      - {series: 'steelyard_allocator_replicas_can_agree{job="west", instance="d"}', values: 1x15}
    alert_rule_test:
      - alertname: SteelyardSeveralLeaders
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: east}
            exp_annotations:
              summary: "2 allocators are placing the same targets."

  - name: a long probation, but not a first one, nor one that follows crashes
    input_series:
      - {series: 'steelyard_allocator_leader{job="east"}', values: 1x45}
      - {series: 'steelyard_allocator_collectors{job="east", state="probation"}', values: 1x5 0x9 1x19 0x9}
      - {series: 'steelyard_allocator_leader{job="west"}', values: 1x45}
      - {series: 'steelyard_allocator_collectors{job="west", state="probation"}', values: 1x45}
      - {series: 'steelyard_allocator_collector_losses_total{job="west", cause="crashed"}', values: 0 2x44}
    alert_rule_test:
      - {alertname: SteelyardCollectorFlapping, eval_time: 5m}
      - alertname: SteelyardCollectorFlapping
        eval_time: 33m
        exp_alerts:
          - exp_labels: {severity: warning, job: east}
            exp_annotations:
              summary: "Collectors that keep being lost and coming back: 1."
      - {alertname: SteelyardCollectorFlapping, eval_time: 40m}

  - name: too few collectors in one pool, until the autoscaler adds them
    input_series:
      - {series: 'steelyard_allocator_pool_missing_collectors{instance="a", pool="large"}', values: 2x35 0x9}
      - {series: 'steelyard_allocator_pool_missing_collectors{instance="a", pool="default"}', values: 0x45}
    alert_rule_test:
      - {alertname: SteelyardTooFewCollectors, eval_time: 20m}
      - alertname: SteelyardTooFewCollectors
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, pool: large}
            exp_annotations:
              summary: "The pool large needs more collectors than it has. Missing: 2."
      - {alertname: SteelyardTooFewCollectors, eval_time: 40m}

  - name: inputs that fail, apart from those that another alert explains
    input_series:
      - {series: 'steelyard_allocator_input_problems{job="east", input="monitors"}', values: 1x20 0x5}
      - {series: 'steelyard_allocator_skipped_monitors{job="east"}', values: 0x25}
      - {series: 'steelyard_allocator_input_problems{job="west", input="collectors"}', values: 1x20 0x5}
      - {series: 'steelyard_allocator_input_problems{job="west", input="monitors"}', values: 1x25}
      - {series: 'steelyard_allocator_skipped_monitors{job="west"}', values: 1x25}
      - {series: 'steelyard_allocator_failing_sources{job="west", job_name="apps"}', values: 1x25}
      - {series: 'steelyard_allocator_job_ready{job="west", job_name="apps"}', values: 0x25}
    alert_rule_test:
      - alertname: SteelyardInputFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: east, input: monitors}
            exp_annotations:
              summary: "The allocator cannot keep its list of monitors up to date."
          - exp_labels: {severity: warning, job: west, input: collectors}
            exp_annotations:
              summary: "The allocator cannot keep its list of collectors up to date."
      - {alertname: SteelyardInputFailing, eval_time: 25m}
      - {alertname: SteelyardDiscoveryFailing, eval_time: 20m}

  - name: sampling fails, and sizes that have gone stale are one alert
    input_series:
      - {series: 'steelyard_allocator_targets{job="east", weight_source="default"}', values: 100x70}
      - {series: 'steelyard_allocator_sampling_error_targets{job="east"}', values: 60x64 3x5}
      - {series: 'steelyard_allocator_stale_size_targets{job="east"}', values: 0x70}
      - {series: 'steelyard_allocator_targets{job="west", weight_source="measured"}', values: 100x70}
      - {series: 'steelyard_allocator_sampling_error_targets{job="west"}', values: 80x70}
      - {series: 'steelyard_allocator_stale_size_targets{job="west"}', values: 80x70}
      - {series: 'steelyard_allocator_measured_ratio{job="west"}', values: 0.2x70}
      - {series: 'steelyard_allocator_metricsd_connected{job="west", pipeline="load"}', values: 1x70}
    alert_rule_test:
      - alertname: SteelyardSamplingFailing
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning, job: east}
            exp_annotations:
              summary: "60% of the targets cannot be sampled for their size."
      - alertname: SteelyardSizesStale
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning, job: west}
            exp_annotations:
              summary: "80% of the targets are balanced by an old size."
      - {alertname: SteelyardLoadsNotMeasured, eval_time: 62m}
      - {alertname: SteelyardSamplingFailing, eval_time: 70m}

  - name: a pipeline that excludes every host is one alert, during and after
    input_series:
      - {series: 'steelyard_pipeline_excludes_all{pipeline="vms"}', values: 0x4 1x19 0x30}
      - {series: 'steelyard_pipeline_subjects{pipeline="vms"}', values: 6x55}
      - {series: 'steelyard_pipeline_excluded_subjects{pipeline="vms"}', values: 0x4 6x19 0x30}
      - {series: 'steelyard_step_subjects{pipeline="vms", kind="weigher"}', values: 6x55}
      - {series: 'steelyard_pipeline_rankings_total{pipeline="vms"}', values: 0x4 4+4x19 80x30}
      - {series: 'steelyard_pipeline_all_rejected_total{pipeline="vms"}', values: 0x4 4+4x19 80x30}
      - {series: 'steelyard_pipeline_refused_in_a_row{pipeline="vms"}', values: 0x4 4+4x19 80x14 0x15}
    alert_rule_test:
      - {alertname: SteelyardPipelineExcludesAll, eval_time: 6m}
      - alertname: SteelyardPipelineExcludesAll
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: vms}
            exp_annotations:
              summary: "vms excludes every host, so nothing can be placed."
      - {alertname: SteelyardPipelineExcludesAll, eval_time: 26m}
      - {alertname: SteelyardMostSubjectsExcluded, eval_time: 22m}
      - {alertname: SteelyardAllCandidatesRejected, eval_time: 11m}
      - {alertname: SteelyardAllCandidatesRejected, eval_time: 22m}
      - {alertname: SteelyardAllCandidatesRejected, eval_time: 32m}
      - {alertname: SteelyardAllCandidatesRejected, eval_time: 39m}
      - {alertname: SteelyardAllCandidatesRejected, eval_time: 42m}

  - name: three refusals in a row in a quiet cloud, but not one
    input_series:
      - {series: 'steelyard_pipeline_rankings_total{pipeline="vms"}', values: 2x4 3x25}
      - {series: 'steelyard_pipeline_all_rejected_total{pipeline="vms"}', values: 2x4 3x25}
      - {series: 'steelyard_pipeline_refused_in_a_row{pipeline="vms"}', values: 0x4 3x14 0x10}
      - {series: 'steelyard_pipeline_rankings_total{pipeline="pods"}', values: 0x4 1x25}
      - {series: 'steelyard_pipeline_all_rejected_total{pipeline="pods"}', values: 0x4 1x25}
      - {series: 'steelyard_pipeline_refused_in_a_row{pipeline="pods"}', values: 0x30}
    alert_rule_test:
      - alertname: SteelyardAllCandidatesRejected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: vms}
            exp_annotations:
              summary: "vms leaves most requests with no host."
      - {alertname: SteelyardAllCandidatesRejected, eval_time: 22m}

  - name: a moment of excluding every host does not hide lasting refusals
    input_series:
      - {series: 'steelyard_pipeline_excludes_all{pipeline="vms"}', values: 0x4 1 0x10}
      - {series: 'steelyard_pipeline_refused_in_a_row{pipeline="vms"}', values: 0x4 3+1x10}
    alert_rule_test:
      - alertname: SteelyardAllCandidatesRejected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: vms}
            exp_annotations:
              summary: "vms leaves most requests with no host."

  - name: a suspended filter, a misspelt metric and an old client, until they are mended
    input_series:
      - {series: 'steelyard_step_suspended{pipeline="vms", kind="filter", step="hot"}', values: 1x62 0x5}
      - {series: 'steelyard_step_shadow_requests_total{pipeline="vms", kind="filter", step="hotter"}', values: 0x68}
      - {series: 'steelyard_datasource_unmatched_selectors{datasource="hot"}', values: 1x62 0x5}
      - {series: 'steelyard_datasource_in_use{datasource="hot"}', values: 1x68}
      - {series: 'steelyard_datasource_series{datasource="hot"}', values: 0x68}
      - {series: 'steelyard_datasource_unmatched_selectors{datasource="either"}', values: 1x68}
      - {series: 'steelyard_datasource_series{datasource="either"}', values: 9x68}
      - {series: 'steelyard_datasource_series{datasource="idle"}', values: 0x68}
      - {series: 'steelyard_datasource_unmatched_selectors{datasource="idle"}', values: 1x68}
      - {series: 'steelyard_datasource_stale{datasource="idle"}', values: 1x68}
      - {series: 'steelyard_pipeline_outdated_watchers{pipeline="vms"}', values: 2x62 0x5}
    alert_rule_test:
      - alertname: SteelyardFilterSuspended
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: vms, step: hot}
            exp_annotations:
              summary: "The filter hot in vms is suspended, and excludes no host."
      - alertname: SteelyardSelectorMatchesNothing
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, datasource: hot}
            exp_annotations:
              summary: "The datasource hot selects a metric that is misspelt, or not scraped."
      - alertname: SteelyardClientsOutdated
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: vms}
            exp_annotations:
              summary: "An old client of vms ignores the steps that depend on the request."
      - {alertname: SteelyardFilterSuspended, eval_time: 65m}
      - {alertname: SteelyardSelectorMatchesNothing, eval_time: 65m}
      - {alertname: SteelyardClientsOutdated, eval_time: 65m}

  - name: shadow steps set off nothing, whatever is wrong with them
    input_series:
      - {series: 'steelyard_step_shadow_requests_total{pipeline="vms", kind="filter", step="hot"}', values: 0x40}
      - {series: 'steelyard_step_suspended{pipeline="vms", kind="filter", step="hot"}', values: 1x40}
      - {series: 'steelyard_step_shadow_requests_total{pipeline="vms", kind="filter", step="irq"}', values: 0x40}
      - {series: 'steelyard_step_unmapped_series{pipeline="vms", kind="filter", step="irq"}', values: 9x40}
      - {series: 'steelyard_step_subjects{pipeline="vms", kind="filter", step="irq"}', values: 0x40}
      - {series: 'steelyard_step_shadow_requests_total{pipeline="vms", kind="weigher", step="idle"}', values: 0+1x40}
      - {series: 'steelyard_step_subjects{pipeline="vms", kind="weigher", step="idle"}', values: 9x40}
      - {series: 'steelyard_pipeline_subjects{pipeline="vms"}', values: 1x40}
      - {series: 'steelyard_pipeline_excluded_subjects{pipeline="vms"}', values: 1x40}
      - {series: 'steelyard_pipeline_unknown_candidates_total{pipeline="vms"}', values: 0+9x40}
      - {series: 'steelyard_datasource_in_use{datasource="broken"}', values: 0x40}
      - {series: 'steelyard_datasource_stale{datasource="broken"}', values: 1x40}
      - {series: 'steelyard_datasource_in_use{datasource="misspelt"}', values: 0x40}
      - {series: 'steelyard_datasource_series{datasource="misspelt"}', values: 0x40}
      - {series: 'steelyard_datasource_unmatched_selectors{datasource="misspelt"}', values: 1x40}
    alert_rule_test:
      - {alertname: SteelyardFilterSuspended, eval_time: 40m}
      - {alertname: SteelyardStepMapsNothing, eval_time: 40m}
      - {alertname: SteelyardMostSubjectsExcluded, eval_time: 40m}
      - {alertname: SteelyardUnknownCandidates, eval_time: 40m}
      - {alertname: SteelyardDatasourceStale, eval_time: 40m}
      - {alertname: SteelyardSelectorMatchesNothing, eval_time: 40m}

  - name: replicas that stay different, but not those in a slow rolling update
    input_series:
      - {series: 'steelyard_config_info{job="east", instance="a", hash="old"}', values: 1x40 stale}
      - {series: 'steelyard_config_info{job="east", instance="a", hash="new"}', values: _x41 1x9}
      - {series: 'steelyard_config_info{job="east", instance="b", hash="new"}', values: 1x50}
      - {series: 'steelyard_config_info{job="west", instance="c", hash="old"}', values: 1x19 stale}
      - {series: 'steelyard_config_info{job="west", instance="d", hash="old"}', values: 1x35 stale}
      - {series: 'steelyard_config_info{job="west", instance="e", hash="new"}', values: _x15 1x35}
      - {series: 'steelyard_config_info{job="west", instance="f", hash="new"}', values: _x30 1x20}
    alert_rule_test:
      - alertname: SteelyardConfigsDiffer
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: east}
            exp_annotations:
              summary: "metricsd's replicas run 2 different configurations."
      - {alertname: SteelyardConfigsDiffer, eval_time: 50m}

  - name: replicas that differ for a known cause raise only the alert for that cause
    input_series:
      - {series: 'steelyard_config_info{job="east", instance="a", hash="old"}', values: 1x40}
      - {series: 'steelyard_config_info{job="east", instance="b", hash="new"}', values: 1x40}
      - {series: 'steelyard_config_resource_errors{job="east", instance="a"}', values: 2x35 0x4}
      - {series: 'steelyard_config_info{job="west", instance="c", hash="old"}', values: 1x40}
      - {series: 'steelyard_config_info{job="west", instance="d", hash="new"}', values: 1x40}
      - {series: 'steelyard_config_cluster_problems{job="west", instance="c"}', values: 1x35 0x4}
      - {series: 'steelyard_config_info{job="north", instance="e", hash="old"}', values: 1x40}
      - {series: 'steelyard_config_info{job="north", instance="f", hash="new"}', values: 1x40}
      - {series: 'steelyard_config_last_reload_successful{job="north", instance="e"}', values: 0x40}
    alert_rule_test:
      - {alertname: SteelyardConfigsDiffer, eval_time: 35m}
      - alertname: SteelyardResourcesRefused
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: east}
            exp_annotations:
              summary: "Errors in the cluster's Datasources, Knowledges and Pipelines: 2."
      - alertname: SteelyardClusterAccessFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: west}
            exp_annotations:
              summary: "metricsd cannot read the cluster's resources, or cannot write their status."
      - {alertname: SteelyardResourcesRefused, eval_time: 40m}
      - {alertname: SteelyardClusterAccessFailing, eval_time: 40m}

  - name: a peer that runs and cannot be reached, but not one that is down
    input_series:
      - {series: 'steelyard_peer_connected{job="east", instance="a", peer="b:8091"}', values: 0x20 1x5}
      - {series: 'steelyard_peer_connected{job="east", instance="b", peer="b:8091"}', values: 1x25}
      - {series: 'steelyard_peer_connected{job="west", instance="c", peer="d:8091"}', values: 0x25}
      - {series: 'steelyard_build_info{job="west", instance="d"}', values: 1 stale}
      - {series: 'up{job="west", instance="d"}', values: 1 0x24}
    alert_rule_test:
      - alertname: SteelyardPeerUnreachable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: east, peer: "b:8091"}
            exp_annotations:
              summary: "A replica cannot see the reservations of b:8091."
      - {alertname: SteelyardPeerUnreachable, eval_time: 25m}

  - name: records that cannot be stored or keep being dropped, but not one burst
    input_series:
      - {series: 'steelyard_decision_store_failing{instance="a"}', values: 1x20 0x15}
      - {series: 'steelyard_decision_records_dropped_total{instance="a", cause="backlog"}', values: 0+1x20 20x15}
      - {series: 'steelyard_decision_records_dropped_total{instance="b", cause="backlog"}', values: 0+5x20 100x15}
      - {series: 'steelyard_decision_records_dropped_total{instance="c", cause="caller"}', values: 0x11 500x24}
      - {series: 'steelyard_decision_store_failing{instance="d"}', values: 1x20 0x15}
    alert_rule_test:
      - alertname: SteelyardDecisionsNotRecorded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "a is losing records of its decisions, or cannot store them."
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: "b is losing records of its decisions, or cannot store them."
          - exp_labels: {severity: warning, instance: d}
            exp_annotations:
              summary: "d is losing records of its decisions, or cannot store them."
      - {alertname: SteelyardDecisionsNotRecorded, eval_time: 35m}
