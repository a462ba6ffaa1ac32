VERSION = "0.2.0"
SCHEMA_VERSION = 1  # of everything that `--json` prints, errors included
