"""Models that are asked with a prompt: language models, and NLI models as zero-shot classifiers."""
