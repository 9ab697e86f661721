"""Questions about sizes. Here sizes are plain numbers, so each has a known answer."""

guard_or_false = guard_or_true = guard_size_oblivious = statically_known_true = bool


class GuardOnDataDependentSymNode(RuntimeError):
    """Never raised, but libraries catch it."""
