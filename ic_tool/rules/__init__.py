"""From probabilities to decisions. Every rule is a threshold on the written model's probabilities."""
