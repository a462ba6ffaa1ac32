"""One file a task: its labels, loss, metrics, diagram and checks. `table.py` lists them."""
