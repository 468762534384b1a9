- id: pluginwatcher-lint
  name: pluginwatcher lint
  description: Find the mistakes in a CSI, device or DRA plugin's manifest that keep it from registering.
  entry: pluginwatcher lint --pre-commit
  language: python
  types: [yaml]
