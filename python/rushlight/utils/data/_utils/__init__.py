"""The private path from which many programs import default_collate."""
