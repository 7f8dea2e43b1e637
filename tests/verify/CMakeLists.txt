mxref_test(verify mxref_verify hwy::hwy mxref_simd_options)
