version: 1
arch: code_for_fixtures.py:tabular
data: training-rows.yaml
epochs: 2
validation: 0.25
