apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: streamer
spec:
  groups:
    - name: streamer
      rules:
        - alert: StreamerDown
          expr: >-
            absent(up{job="streamer", pod=~".*streamer-pollers-.*"} == 1)
            or absent(up{job="streamer", pod=~".*streamer-appliers-.*"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No poller pod, or no applier pod, answers."
            description: "A process exits once all its tasks have stopped. Its last log lines name the cause."
        - alert: StreamerStopped
          expr: max by (namespace, kind, name) (streamer_state{state="stopped"}) == 1
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "The {{ $labels.kind }} {{ $labels.name }} has stopped."
            description: "`streamer status` gives the cause and the way out."
        - alert: StreamerRetrying
          expr: max by (namespace, kind, name) (avg_over_time(streamer_state{state="retrying"}[5m])) > 0.5
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The {{ $labels.kind }} {{ $labels.name }} cannot reach a server."
            description: "`streamer check` tries each connection."
        - alert: StreamerLagging
          expr: max by (namespace, kind, name) (streamer_lag_seconds) > 300
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The {{ $labels.kind }} {{ $labels.name }} is over five minutes behind."
            description: "`streamer status` shows the lag, and any session that holds a poller back."
        - alert: StreamerTableSuspended
          expr: max by (namespace, kind, name) (streamer_suspended_tables) > 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "The {{ $labels.kind }} {{ $labels.name }} has suspended a table."
            description: "Mend the table and run `streamer resume` before the topic's retention ends."
        - alert: StreamerTableFailed
          expr: max by (namespace, kind, name) (streamer_failed_tables) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "The {{ $labels.kind }} {{ $labels.name }} cannot read a table."
            description: "`streamer status` names the table and the cause."
        - alert: StreamerExceptions
          expr: sum by (namespace, kind, name) (increase(streamer_exceptions_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "The {{ $labels.kind }} {{ $labels.name }} has logged events that it could not apply."
            description: "See `streamer exceptions list`."
        - alert: StreamerDeadLetters
          expr: sum by (namespace, kind, name) (increase(streamer_dead_letters_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "The {{ $labels.kind }} {{ $labels.name }} has met rows too large to send."
            description: "Their keys are in its dead-letter topic."
