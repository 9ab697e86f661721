"""The errors with which a launch ends."""
