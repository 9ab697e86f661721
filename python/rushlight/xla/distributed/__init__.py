"""Loading data onto the lazy device, and starting a process for each."""
