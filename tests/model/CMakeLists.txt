mxref_test(model mxref_model)
