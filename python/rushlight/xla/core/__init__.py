"""Steps, collectives and user computations on the lazy device."""
