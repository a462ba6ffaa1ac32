"""Which of a model's outputs meet which labels. A row holds n labelled decisions: one, or its pixels, or its words."""
