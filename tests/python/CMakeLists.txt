# The tests in Python: those of the package here, and those of the command in ../cli.
if(MXREF_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  foreach(folder python cli)
    add_test(NAME ${folder} COMMAND Python::Interpreter -B -m pytest -q ${PROJECT_SOURCE_DIR}/tests/${folder})
    set_tests_properties(${folder} PROPERTIES ENVIRONMENT
                         "PYTHONPATH=${PROJECT_BINARY_DIR}/python;MXREF_BIN=${PROJECT_BINARY_DIR}/mxref")
  endforeach()
endif()
