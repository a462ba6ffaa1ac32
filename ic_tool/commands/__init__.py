"""The public functions: each resolves its inputs, calls the pipeline, and writes."""
