"""The method, with no path and no flag: predictors and rows in, a head and results out."""
