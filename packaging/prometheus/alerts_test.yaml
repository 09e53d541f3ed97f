# promtool test rules packaging/prometheus/alerts_test.yaml
# Each rule is tried a minute before it should fire, and when it should.
rule_files: [alerts.yaml]
tests:
  - name: only an agent that stays away
    interval: 1m
    input_series:
      - {series: 'up{job="runnel",instance="gone"}', values: 0x9}
      - {series: 'up{job="runnel",instance="restarted"}', values: 1 1 0 1x6}
      - {series: 'up{job="other",instance="other"}', values: 0x9}
    alert_rule_test:
      - {alertname: RunnelDown, eval_time: 1m}
      - alertname: RunnelDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: runnel, instance: gone}
            exp_annotations:
              summary: "gone does not answer. While it is stopped, its slots keep WAL."

  - name: a blocked task
    interval: 1m
    input_series:
      - {series: 'runnel_task_state{kind="subscription",name="a",state="blocked"}', values: 0 1x9}
      - {series: 'runnel_task_state{kind="subscription",name="b",state="blocked"}', values: 0x9}
      - {series: 'runnel_task_state{kind="subscription",name="b",state="streaming"}', values: 1x9}
    alert_rule_test:
      - {alertname: RunnelBlocked, eval_time: 1m}
      - alertname: RunnelBlocked
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, kind: subscription, name: a, state: blocked}
            exp_annotations:
              summary: "a is blocked. `runnel status` shows the cause and the fix."

  - name: blocked tables
    interval: 1m
    input_series:
      - {series: 'runnel_tables_blocked{kind="subscription",name="a"}', values: 0 2x9}
      - {series: 'runnel_tables_blocked{kind="subscription",name="b"}', values: 0x9}
    alert_rule_test:
      - {alertname: RunnelTablesBlocked, eval_time: 1m}
      - alertname: RunnelTablesBlocked
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, kind: subscription, name: a}
            exp_annotations:
              summary: "a has blocked tables, which hold the journal back. `runnel status` shows the cause and the fix."

  - name: a task that alternates between starting, retrying and offline
    interval: 1m
    input_series:
      - {series: 'runnel_task_state{kind="subscription",name="a",state="starting"}', values: 1 0 1 0 1 0}
      - {series: 'runnel_task_state{kind="subscription",name="a",state="retrying"}', values: 0 1 0 0 0 1}
      - {series: 'runnel_task_state{kind="subscription",name="a",state="offline"}', values: 0 0 0 1 0 0}
      - {series: 'runnel_task_state{kind="subscription",name="b",state="retrying"}', values: 1 1 0 1 1 1}
    alert_rule_test:
      - {alertname: RunnelNotConnected, eval_time: 4m}
      - alertname: RunnelNotConnected
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, kind: subscription, name: a}
            exp_annotations:
              summary: "a cannot get going. `runnel status` shows why."

  - name: a paused publication, and not a paused subscription
    interval: 1m
    input_series:
      - {series: 'runnel_task_state{kind="publication",name="a",state="paused"}', values: 1x9}
      - {series: 'runnel_task_state{kind="subscription",name="a",state="paused"}', values: 1x9}
    alert_rule_test:
      - {alertname: RunnelCapturePaused, eval_time: 4m}
      - alertname: RunnelCapturePaused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, kind: publication, name: a, state: paused}
            exp_annotations:
              summary: "a is paused, so its source keeps all new WAL. Resume it."

  - name: lag that grows, unless it is paused, within its allowance, or makes its first copy
    interval: 1m
    input_series:
      - {series: 'runnel_lag_seconds{kind="subscription",name="a"}', values: 0+60x9}
      - {series: 'runnel_complete_through_timestamp_seconds{kind="subscription",name="a"}', values: 0x9}
      - {series: 'runnel_task_state{kind="subscription",name="a",state="paused"}', values: 0x9}
      - {series: 'runnel_task_state{kind="subscription",name="a",state="copying"}', values: 1x9}
      - {series: 'runnel_lag_seconds{kind="subscription",name="all",peer="unseen"}', values: 0+60x9}
      - {series: 'runnel_lag_seconds{kind="subscription",name="paused"}', values: 0+60x9}
      - {series: 'runnel_task_state{kind="subscription",name="paused",state="paused"}', values: 1x9}
      - {series: 'runnel_lag_seconds{kind="subscription",name="new"}', values: 0+60x9}
      - {series: 'runnel_task_state{kind="subscription",name="new",state="copying"}', values: 1x9}
      - {series: 'runnel_lag_allowance_seconds{kind="subscription",name="a"}', values: 30x9}
      - {series: 'runnel_lag_seconds{kind="subscription",name="scans"}', values: 0+60x9}
      - {series: 'runnel_lag_allowance_seconds{kind="subscription",name="scans"}', values: 600x9}
      - {series: 'runnel_lag_seconds{kind="subscription",name="current"}', values: 0.1x9}
    alert_rule_test:
      - {alertname: RunnelBehind, eval_time: 6m}
      - alertname: RunnelBehind
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, kind: subscription, name: a}
            exp_annotations:
              summary: "a is 7m 0s behind its source."
          - exp_labels: {severity: warning, kind: subscription, name: all, peer: unseen}
            exp_annotations:
              summary: "all/unseen is 7m 0s behind its source."

  - name: a doubt that is not mended
    interval: 1m
    input_series:
      - {series: 'runnel_tables_in_doubt{kind="subscription",name="a"}', values: 2x60}
      - {series: 'runnel_tables_in_doubt{kind="subscription",name="mended"}', values: 2x30 0x30}
    alert_rule_test:
      - {alertname: RunnelTablesInDoubt, eval_time: 59m}
      - alertname: RunnelTablesInDoubt
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, kind: subscription, name: a}
            exp_annotations:
              summary: "a has tables that may differ from the source. `runnel status` names them."

  - name: a new loss, and not an old one or a restart
    interval: 1m
    input_series:
      - {series: 'runnel_slots_lost_total{kind="publication",name="a"}', values: 0x22 1}
      - {series: 'runnel_slots_lost_total{kind="publication",name="restarted"}', values: 1x20 0x2}
      - {series: 'runnel_slots_lost_total{kind="publication",name="old"}', values: 1x23}
      - {series: 'runnel_slots_lost_total{kind="publication",name="stopped"}', values: 0x3 stale _x18 1}
    alert_rule_test:
      - {alertname: RunnelSlotLost, eval_time: 22m}
      - alertname: RunnelSlotLost
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: warning, kind: publication, name: a}
            exp_annotations:
              summary: "a lost its slot or its place in it, so its subscribers have a gap."
          - exp_labels: {severity: warning, kind: publication, name: stopped}
            exp_annotations:
              summary: "stopped lost its slot or its place in it, so its subscribers have a gap."

  - name: WAL near its limit, where there is one
    interval: 1m
    input_series:
      - {series: 'runnel_source_wal_bytes{kind="publication",name="a"}', values: 80 80 90 90}
      - {series: 'runnel_source_wal_limit_bytes{kind="publication",name="a"}', values: 100x3}
      - {series: 'runnel_source_wal_bytes{kind="publication",name="unlimited"}', values: 90x3}
      - {series: 'runnel_source_wal_limit_bytes{kind="publication",name="unlimited"}', values: 0x3}
    alert_rule_test:
      - {alertname: RunnelSourceWal, eval_time: 2m}
      - alertname: RunnelSourceWal
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, kind: publication, name: a}
            exp_annotations:
              summary: "a holds 90% of max_source_wal on its source."

  - name: unread changes near the journal's limit
    interval: 1m
    input_series:
      - {series: 'runnel_journal_unread_bytes{kind="publication",name="a"}', values: 70 75x9}
      - {series: 'runnel_journal_limit_bytes{kind="publication",name="a"}', values: 100x9}
    alert_rule_test:
      - {alertname: RunnelJournalFilling, eval_time: 5m}
      - alertname: RunnelJournalFilling
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, kind: publication, name: a}
            exp_annotations:
              summary: "Unread changes take 75% of the journal of a."

  - name: a journal that stays full
    interval: 1m
    input_series:
      - {series: 'runnel_journal_full{kind="publication",name="a"}', values: 0 1 0 1 1}
    alert_rule_test:
      - {alertname: RunnelJournalFull, eval_time: 3m}
      - alertname: RunnelJournalFull
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, kind: publication, name: a}
            exp_annotations:
              summary: "The journal of a is full, so WAL waits on the source."

  - name: less than a gigabyte
    interval: 1m
    input_series:
      - {series: 'runnel_disk_free_bytes{kind="publication",name="a"}', values: 1073741824 536870912x9}
    alert_rule_test:
      - {alertname: RunnelDiskLow, eval_time: 5m}
      - alertname: RunnelDiskLow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, kind: publication, name: a}
            exp_annotations:
              summary: "The journal of a has 512MiB left on its disk."

  - name: an agent that stays out of reach
    interval: 1m
    input_series:
      - {series: 'runnel_offer_connected{kind="publication",name="a"}', values: 1 0x20}
    alert_rule_test:
      - {alertname: RunnelOfferNotConnected, eval_time: 15m}
      - alertname: RunnelOfferNotConnected
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, kind: publication, name: a}
            exp_annotations:
              summary: "a does not reach the agent of offer_to."

  - name: a file that stays wrong
    interval: 1m
    input_series:
      - {series: 'runnel_reload_failed{instance="a"}', values: 0 1x5}
    alert_rule_test:
      - {alertname: RunnelReloadFailed, eval_time: 1m}
      - alertname: RunnelReloadFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a has failed to reload its file. `runnel status` shows the cause, and who is locked out."

  - name: a certificate that comes within two weeks of its end
    interval: 1m
    input_series:
      - {series: 'runnel_certificate_expiry_timestamp_seconds{kind="peer",name="a"}', values: 1209690x5}
    alert_rule_test:
      - {alertname: RunnelCertificateExpiring, eval_time: 1m}
      - alertname: RunnelCertificateExpiring
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, kind: peer, name: a}
            exp_annotations:
              summary: "The certificate of a expires within 14 days."
