mxref_library(sim)
target_link_libraries(mxref_sim PUBLIC mxref_model)
