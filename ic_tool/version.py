VERSION = "0.3.0"
SCHEMA_VERSION = 2  # of everything that `--json` prints, errors included
