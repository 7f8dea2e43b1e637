#include "cli/program.h"

int main(int argc, char** argv) { return mxref::cli::run(argc, argv); }
