"""Programs import this to register the "xla" backend, which torch.distributed knows already."""
