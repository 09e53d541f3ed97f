# Alert rules for agents that are scraped as the job "runnel".
groups:
  - name: runnel
    rules:
      - alert: RunnelDown
        expr: up{job="runnel"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. While it is stopped, its slots keep WAL."

      - alert: RunnelReloadFailed
        expr: runnel_reload_failed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has failed to reload its file. `runnel status` shows the cause, and who is locked out."

      - alert: RunnelBlocked
        expr: runnel_task_state{state="blocked"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }}{{ with $labels.peer }}/{{ . }}{{ end }} is blocked. `runnel status` shows the cause and the fix."

      - alert: RunnelTablesBlocked
        expr: runnel_tables_blocked > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }}{{ with $labels.peer }}/{{ . }}{{ end }} has blocked tables, which hold the journal back. `runnel status` shows the cause and the fix."

      # The sum keeps one alert going while a task alternates between these states.
      - alert: RunnelNotConnected
        expr: sum without (state) (runnel_task_state{state=~"starting|retrying|offline"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }}{{ with $labels.peer }}/{{ . }}{{ end }} cannot get going. `runnel status` shows why."

      - alert: RunnelCapturePaused
        expr: runnel_task_state{kind="publication", state="paused"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} is paused, so its source keeps all new WAL. Resume it."

      # A first copy has no completeness yet, and takes as long as it takes.
      - alert: RunnelBehind
        expr: >-
          runnel_lag_seconds > 300
          unless runnel_lag_seconds - runnel_lag_allowance_seconds <= 300
          unless ignoring (state) runnel_task_state{state="paused"} == 1
          unless ignoring (state) (
            runnel_task_state{state="copying"} == 1 unless ignoring (state) runnel_complete_through_timestamp_seconds
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }}{{ with $labels.peer }}/{{ . }}{{ end }} is {{ $value | humanizeDuration }} behind its source."

      - alert: RunnelTablesInDoubt
        expr: runnel_tables_in_doubt > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }}{{ with $labels.peer }}/{{ . }}{{ end }} has tables that may differ from the source. `runnel status` names them."

      # A slot that was lost while the agent was stopped is counted before the first scrape.
      - alert: RunnelSlotLost
        expr: >-
          increase(runnel_slots_lost_total[15m]) > 0
          or (runnel_slots_lost_total > 0 unless runnel_slots_lost_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} lost its slot or its place in it, so its subscribers have a gap."

      - alert: RunnelSourceWal
        expr: runnel_source_wal_bytes / (runnel_source_wal_limit_bytes > 0) > 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} holds {{ $value | humanizePercentage }} of max_source_wal on its source."

      - alert: RunnelJournalFilling
        expr: runnel_journal_unread_bytes / runnel_journal_limit_bytes > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Unread changes take {{ $value | humanizePercentage }} of the journal of {{ $labels.name }}."

      - alert: RunnelJournalFull
        expr: runnel_journal_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The journal of {{ $labels.name }} is full, so WAL waits on the source."

      - alert: RunnelDiskLow
        expr: runnel_disk_free_bytes < 2 ^ 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The journal of {{ $labels.name }} has {{ $value | humanize1024 }}B left on its disk."

      - alert: RunnelCertificateExpiring
        expr: runnel_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.name }} expires within 14 days."

      - alert: RunnelOfferNotConnected
        expr: runnel_offer_connected == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} does not reach the agent of offer_to."
