mxref_test(sim mxref_sim)
