"""The entries of the operator table that ONNX cannot express."""

FAMILIES = {"fft", "sparse"}

# ONNX has no operator for these, or for one that they call.
WHOLLY = {
    *"""
    Tensor.resize_ Tensor.set_ as_strided as_strided_copy as_strided_scatter view_dtype
    tensor_split_by_tensor combinations nonzero_static
    complex polar view_as_complex view_as_complex_copy
    bincount histc histogram histogramdd mode nanmedian masked.median unique_consecutive
    cummax cummin logcumsumexp frexp nextafter gcd lcm pdist
    nn.functional.fractional_max_pool2d nn.functional.fractional_max_pool3d
    nn.functional.grouped_mm nn.grad.conv1d_weight nn.grad.conv2d_input
    _sample_dirichlet _standard_gamma binomial cauchy_ geometric_ log_normal_ poisson random_

    cholesky cholesky_inverse cholesky_solve eig eigh full_svd geqrf inverse ldl_factor_and_solve
    logdet lu lu_solve lu_unpack matrix_exp orgqr ormqr pca_lowrank pinverse qr qr_r_only slogdet
    svd svd_lowrank thin_svd triangular_solve
    linalg.cholesky linalg.cholesky_ex linalg.cond linalg.eigvals linalg.eigvalsh
    linalg.householder_product linalg.inv linalg.inv_ex linalg.ldl_factor linalg.ldl_factor_ex
    linalg.lstsq linalg.lu linalg.lu_factor linalg.lu_factor_ex linalg.lu_solve linalg.matrix_exp
    linalg.matrix_rank linalg.pinv linalg.qr linalg.slogdet linalg.solve linalg.solve_ex
    linalg.solve_triangular linalg.svdvals linalg.tensorinv linalg.tensorsolve

    Tensor.polygamma Tensor.polygamma_ digamma erfinv i0 igamma igamma_slope igammac igammac_slope
    lgamma mvlgamma polygamma special.airy_ai special.bessel_j0 special.bessel_j1 special.bessel_y0
    special.bessel_y1 special.chebyshev_polynomial_t special.chebyshev_polynomial_u
    special.chebyshev_polynomial_v special.chebyshev_polynomial_w special.erfcx special.gammaln
    special.hermite_polynomial_h special.hermite_polynomial_he special.i0e special.i1 special.i1e
    special.laguerre_polynomial_l special.legendre_polynomial_p special.log_ndtr
    special.modified_bessel_i0 special.modified_bessel_i1 special.modified_bessel_k0
    special.modified_bessel_k1 special.ndtri special.polygamma special.psi
    special.scaled_modified_bessel_k0 special.scaled_modified_bessel_k1
    special.shifted_chebyshev_polynomial_t special.shifted_chebyshev_polynomial_u
    special.shifted_chebyshev_polynomial_v special.shifted_chebyshev_polynomial_w
    special.spherical_bessel_j0 special.zeta special.zeta_slope
    """.split(),
    "ctc_loss of log_softmax",
    "embedding with max_norm",
}

# Some samples of these are refused, with a message that matches.
PARTLY = {
    name: words
    for words, names in {
        "complex numbers": "Tensor.to, full, linspace, logspace, pow",
        "running statistic": "batch_norm with statistics, instance_norm with statistics",
        "linalg_svd": "linalg.matrix_norm, norm",
        "linalg_lu_solve": "linalg.matrix_power, matrix_power",
        "only for floating-point|output padding": "nn.functional.conv1d, nn.functional.conv2d, "
        "nn.functional.conv3d, nn.functional.conv_transpose1d, nn.functional.conv_transpose2d, "
        "nn.functional.conv_transpose3d",
        # On packed sequences.
        "depend on the values": "gru, lstm, rnn_relu, rnn_tanh",
        "no such filter": "nn.functional.interpolate",
        "_rrelu_slopes": "nn.functional.rrelu",
        "sorter": "searchsorted",
    }.items()
    for name in names.split(", ")
}

# These may be refused once their axes are dynamic, as may a convolution's or a recurrent layer's
# weights.
AT_FIXED_SIZES = set(
    "chain_matmul chunk fill_diagonal_ kron linalg.multi_dot split_copy tensor_split unbind "
    "unbind_copy".split()
)
