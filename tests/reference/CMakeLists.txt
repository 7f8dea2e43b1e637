find_library(MPFR_LIBRARY mpfr REQUIRED)
mxref_test(reference mxref_verify hwy::hwy mxref_simd_options ${MPFR_LIBRARY})
