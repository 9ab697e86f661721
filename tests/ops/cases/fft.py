"""Fourier transforms, at lengths that reach each method: mixed radix, Bluestein, odd and even."""

from tests.ops.table import COMPLEX, DTYPE, FLOATS, S, T, op

DTYPES = (*FLOATS, *COMPLEX, "int32")
LINES = [S(T(3, n)) for n in (2, 5, 8, 14, 30, 37, 74)]
LINES += [
    S(T(4, 5, 2), n=n, dim=1, norm=norm) for n, norm in [(1, None), (3, "ortho"), (8, "forward")]
]
PLANES = [S(T(2, 4, 5)), S(T(3, 4, 5), s=(4, -1), dim=(2, 0), norm="ortho")]
VOLUMES = [*PLANES, S(T(3, 4, 5), s=(6, 3)), S(T(3, 4), dim=0, norm="forward")]

for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    options = {"dtypes": DTYPES, "tolerance": 10}
    op(
        f"fft.{name}",
        *LINES,
        errors=[S(T(4), n=0), S(T(4), dim=1), S(T(4), norm="none"), S(T())],
        large=[
            S(T(40, 1024), norm="ortho"),
            S(T(2, 10007), norm="ortho"),
            S(T(6000), norm="ortho"),
        ],
        **options,
    )
    # PyTorch's ihfftn alone leaves its last dimension outermost.
    options["without"] = "strides" if name == "ihfft" else ""
    op(f"fft.{name}2", *PLANES, errors=[S(T(4))], large=[S(T(130, 96), norm="ortho")], **options)
    op(f"fft.{name}n", *VOLUMES, errors=[S(T(4, 4), dim=(0, 0)), S(T(4), s=(2, 2))], **options)

for name in ("fftshift", "ifftshift"):
    op(f"fft.{name}", S(T(4, 5)), S(T(4, 5), dim=1), dtypes=DTYPES)
for name in ("fftfreq", "rfftfreq"):
    op(f"fft.{name}", S(5), S(8, 0.25, dtype=DTYPE), S(1))

WINDOW = T(8, low=0.5, high=1)
op(
    "stft",
    S(T(40), 8, window=WINDOW, return_complex=True),
    S(T(2, 40), 12, 3, 8, WINDOW, False, normalized=True, onesided=False, return_complex=True),
    S(T(2, 40), 9, 4, pad_mode="constant", return_complex=False),
    S(T(40), 12, 3, 8, WINDOW, False, align_to_window=True, return_complex=True),
    dtypes=FLOATS + COMPLEX,
    errors=[
        S(T(40), 8),
        S(T(4), 8, center=False, return_complex=True),
        S(T(40), 8, 0, return_complex=True),
    ],
    tolerance=10,
)
REAL_WINDOW = T(8, low=0.5, high=1, dtype="float32")
op(
    "istft",
    S(T(5, 9), 8, window=REAL_WINDOW),
    S(T(2, 7, 6), 12, 3, 8, REAL_WINDOW, normalized=True, length=12),
    S(T(8, 6), 8, 4, center=False, return_complex=True),
    S(T(8, 6), 8, 4, length=40),
    dtypes=COMPLEX,
    errors=[
        S(T(4, 9), 8),
        S(T(5, 9), 8, 9),
        S(T(5, 9), 8, window=T(values=[0.0] * 8, dtype="float32")),
    ],
    tolerance=10,
)
