#define CATCH_CONFIG_RUNNER
#include "tests/support/catch.h"

// NOLINTNEXTLINE(bugprone-exception-escape): a test program may end so.
int main(int argc, char** argv) { return Catch::Session().run(argc, argv); }
