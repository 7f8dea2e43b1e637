#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>

#include "cli/command.h"
#include "reference/parallel.h"

namespace mxref::cli {
namespace {

// Shows a job on the terminal once it has taken a second, and wipes the line when the job ends.
class ProgressLine {
 public:
  void operator()(std::string_view what, int64_t done, int64_t total) {
    const auto now = std::chrono::steady_clock::now();
    if (done >= total) {
      if (std::exchange(shown_, false)) std::fputs(kWipe, stderr);
    } else if (now >= next_) {
      fmt::print(stderr, "{}{}: {}%", kWipe, printable(what), 100 * done / total);
      next_ = now + std::chrono::milliseconds(100);
      shown_ = true;
    }
  }

 private:
  static constexpr const char* kWipe = "\r\x1b[K";
  std::chrono::steady_clock::time_point next_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  bool shown_ = false;
};

int run_program(int argc, char** argv) {
  CLI::App program("Bit-exact references, differential tests and HBM traffic for MX matrix products.",
                   "mxref");
  program.set_version_flag("--version", MXREF_VERSION);
  program.footer("Exit status: 0 fine, 1 mismatch, 2 bad input. 'mxref COMMAND --help' has an example.");
  program.require_subcommand(0, 1);
  add_tensor_commands(program);
  add_verify_commands(program);

  std::optional<ProgressListener> progress;
  if (isatty(STDERR_FILENO) != 0) progress.emplace(ProgressLine());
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
}  // namespace mxref::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // So that a file size limit is a failed write, like a full disk.
  try {
    return mxref::cli::run_program(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("mxref: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mxref: %s\n", mxref::printable(error.what()).c_str());
  }
  return static_cast<int>(mxref::cli::Status::bad_input);
}
