"""The dtypes, layouts and memory formats, under all their names."""

# ruff: noqa: F401
from rushlight._C import (
    bfloat16,
    bool,
    channels_last,
    channels_last_3d,
    complex64,
    complex128,
    contiguous_format,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    preserve_format,
    qint8,
    qint32,
    quint8,
    sparse_bsc,
    sparse_bsr,
    sparse_coo,
    sparse_csc,
    sparse_csr,
    strided,
    uint8,
)

short, int, long = int16, int32, int64
half, float, double = float16, float32, float64
legacy_contiguous_format = contiguous_format
cfloat, cdouble = complex64, complex128
