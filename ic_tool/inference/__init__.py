"""Running a model: its head, its features, ensembles and MC Dropout."""
