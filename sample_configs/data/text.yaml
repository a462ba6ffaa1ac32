# Labelled sentences. The model's folder supplies the tokenizer and the class order. Needs the transformers extra.
#   ictool calibrate files/reviews-model --data text.yaml
test: files/reviews.csv
text: {column: sentence, target: label}
prior: rows  # production has these rows' class shares
