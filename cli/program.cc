#include "cli/program.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/advice.h"
#include "base/file_io.h"
#include "base/parallel.h"
#include "base/progress_line.h"
#include "cli/command.h"

namespace mxref::cli {
namespace {

// A library that gives up calls exit(1), as OpenMP does when it cannot start a thread. That is the status of
// a mismatch.
class NoForeignExit {
 public:
  NoForeignExit() {
    running = true;
    std::atexit([] {
      if (running) std::_Exit(static_cast<int>(Status::bad_input));
    });
  }
  NoForeignExit(const NoForeignExit&) = delete;
  NoForeignExit& operator=(const NoForeignExit&) = delete;
  ~NoForeignExit() { running = false; }

 private:
  static inline bool running = false;
};

int run_program(int argc, const char* const* argv) {
  CLI::App program("Bit-exact references, differential tests and HBM traffic for MX matrix products.",
                   "mxref");
  program.set_version_flag("--version", MXREF_VERSION);
  program.footer(
      "Exit status: 0 fine, 1 mismatch, 2 bad input or any other failure. 'mxref COMMAND --help' has an "
      "example.");
  program.require_subcommand(0, 1);
  add_tensor_commands(program);
  add_golden_command(program);
  add_verify_commands(program);
  add_device_commands(program);
  add_sim_commands(program);

  const CommandFiles files;
  const ProgressListener progress(ProgressLine{});
  int status = 0;
  try {
    program.parse(argc, argv);
    if (program.get_subcommands().empty()) fail("no command given; 'mxref --help' lists them");
  } catch (const CLI::Success& request) {
    status = program.exit(request);
  } catch (const CLI::RuntimeError& verdict) {
    status = verdict.get_exit_code();
  }
  if (std::fflush(stdout) != 0) fail("cannot write to standard output");
  return status;
}

}  // namespace

int run(int argc, const char* const* argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // So that a file size limit is a failed write, like a full disk.
  set_option_style(OptionStyle::flags);
  const NoForeignExit guard;
  try {
    return run_program(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("mxref: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mxref: %s\n", printable(error.what()).c_str());
  }
  return static_cast<int>(Status::bad_input);
}

}  // namespace mxref::cli
