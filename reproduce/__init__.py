"""Both papers, rerun through ictool's own commands: `python -m reproduce`."""
