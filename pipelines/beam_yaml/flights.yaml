# Calibrates a CSV file. docs/guides/yaml.md makes one from the demo data.
#
#   python -m apache_beam.yaml.main --yaml_pipeline_file=pipelines/beam_yaml/flights.yaml

pipeline:
  transforms:
    - type: ReadFromCsv
      config:
        path: flights.csv

    - type: Calibrate
      input: ReadFromCsv
      config:
        score: score
        label: label
        timestamp: timestamp
        window: 7d
        label_delay: 6h
        models: build/yaml/models
        metrics: true
        error_handling:
          output: rejected

    - type: WriteToJson
      name: WriteScores
      input: Calibrate.good
      config:
        path: build/yaml/scores.jsonl

    - type: WriteToJson
      name: WriteMetrics
      input: Calibrate.metrics
      config:
        path: build/yaml/metrics.jsonl

    - type: WriteToJson
      name: WriteRejected
      input: Calibrate.rejected
      config:
        path: build/yaml/rejected.jsonl

providers:
  - include: provider.yaml

options:
  # Beam's default runner would download Prism. Remove this to choose one with --runner.
  runner: apache_beam.runners.portability.fn_api_runner.FnApiRunner
