version: 1
test: text.csv
text: {column: review, target: label}
