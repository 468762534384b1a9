# Prometheus alerting rules. They expect the scrape job to be named pluginwatcher.
groups:
  - name: pluginwatcher
    rules:
      - alert: PluginBroken
        expr: pluginwatcher_plugin_healthy == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The plugin {{ $labels.name }} ({{ $labels.type }}) is broken on {{ $labels.node }}"
          description: "kubectl pluginwatcher, or the /status of {{ $labels.instance }}, has the cause and the fix."
      - alert: PluginRegistrationBroken
        expr: pluginwatcher_findings{severity="error"} > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} breaks the rule {{ $labels.rule }}"
          description: "Its /status has the evidence and the fix. More: pluginwatcher rules {{ $labels.rule }}"
      - alert: PluginRegistrationAtRisk
        expr: pluginwatcher_findings{severity="warning"} > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has had the warning {{ $labels.rule }} for 30 minutes"
          description: "Its /status has the evidence and the fix. More: pluginwatcher rules {{ $labels.rule }}"
      - alert: PluginwatcherDown
        expr: up{job="pluginwatcher"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "pluginwatcher on {{ $labels.instance }} cannot be scraped"
