"""What libraries ask about process groups. Rushlight has none, so each program runs alone."""

from rushlight._missing import missing_names


def is_available() -> bool:
    return False


is_initialized = is_gloo_available = is_mpi_available = is_nccl_available = is_available
is_ucc_available = is_xccl_available = is_available

__getattr__ = missing_names(__name__)
