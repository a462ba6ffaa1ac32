version: 1
model: tabular.pt
data: arrays.npz
arch: code_for_fixtures.py:tabular
bins: 5
require: [nll<=5]
