// The mxref command, for main() and for the Python package.
#pragma once

namespace mxref::cli {

// Gives the exit status. Errors go to standard error, as one line.
int run(int argc, const char* const* argv);

}  // namespace mxref::cli
