# Each row lists any number of labels. One 0/1 column for each label works too: `target: [new, rare, sold]`.
#   ictool calibrate files/three_outputs.pt --data multilabel.yaml
test: files/tagged.jsonl
task: multilabel
classes: [new, rare, sold]
table: {target: tags}
