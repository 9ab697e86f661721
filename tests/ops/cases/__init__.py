"""One file of cases per family of operators; `tests.ops.table` gives the vocabulary."""
