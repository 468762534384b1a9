# For `promtool test rules`. Each alert is pending, then firing, then resolved.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'pluginwatcher_plugin_healthy{instance="i",name="a.io",node="n",type="CSIPlugin"}'
        values: 1+0x1 0+0x7 1+0x5
    alert_rule_test:
      - {alertname: PluginBroken, eval_time: 6m}
      - alertname: PluginBroken
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, instance: i, name: a.io, node: "n", type: CSIPlugin}
            exp_annotations:
              summary: The plugin a.io (CSIPlugin) is broken on n
              description: kubectl pluginwatcher, or the /status of i, has the cause and the fix.
      - {alertname: PluginBroken, eval_time: 11m}
  - interval: 1m
    input_series:
      - series: 'pluginwatcher_findings{instance="i",rule="kubelet-down",severity="error"}'
        values: 0+0x1 1+0x7 0+0x5
    alert_rule_test:
      - {alertname: PluginRegistrationBroken, eval_time: 6m}
      - alertname: PluginRegistrationBroken
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, instance: i, rule: kubelet-down}
            exp_annotations:
              summary: i breaks the rule kubelet-down
              description: "Its /status has the evidence and the fix. More: pluginwatcher rules kubelet-down"
      - {alertname: PluginRegistrationBroken, eval_time: 11m}
  - interval: 1m
    input_series:
      - series: 'pluginwatcher_findings{instance="i",rule="no-slices",severity="warning"}'
        values: 0+0x1 1+0x32 0+0x5
    alert_rule_test:
      - {alertname: PluginRegistrationAtRisk, eval_time: 31m}
      - alertname: PluginRegistrationAtRisk
        eval_time: 33m
        exp_alerts:
          - exp_labels: {severity: warning, instance: i, rule: no-slices}
            exp_annotations:
              summary: i has had the warning no-slices for 30 minutes
              description: "Its /status has the evidence and the fix. More: pluginwatcher rules no-slices"
      - {alertname: PluginRegistrationAtRisk, eval_time: 36m}
  - interval: 1m
    input_series:
      - series: 'up{instance="i",job="pluginwatcher"}'
        values: 1+0x1 0+0x12 1+0x5
    alert_rule_test:
      - {alertname: PluginwatcherDown, eval_time: 11m}
      - alertname: PluginwatcherDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, instance: i, job: pluginwatcher}
            exp_annotations:
              summary: pluginwatcher on i cannot be scraped
      - {alertname: PluginwatcherDown, eval_time: 16m}
