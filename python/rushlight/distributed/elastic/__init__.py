"""What programs written for torchrun import from its agent."""
