find_library(MPFR_LIBRARY mpfr REQUIRED)
mxref_test(reference hwy::hwy mxref_simd_options ${MPFR_LIBRARY})
