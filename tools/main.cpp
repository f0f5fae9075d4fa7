#include "command.h"

namespace braze::tools {

// Each subcommand is declared here, as `void add_name(Command& braze);`, and defined in name.cpp.
void add_bench(Command& braze);
void add_cache(Command& braze);
void add_compile(Command& braze);
void add_devices(Command& braze);
void add_explain(Command& braze);
void add_kernel(Command& braze);
void add_run(Command& braze);
void add_lower(Command& braze);

}  // namespace braze::tools

int main(int count, char** arguments) {
  using namespace braze::tools;

  Command braze("braze", "A fusion compiler and kernel runtime", BRAZE_VERSION);
  add_devices(braze);
  add_run(braze);
  add_explain(braze);
  add_bench(braze);
  add_compile(braze);
  add_kernel(braze);
  add_lower(braze);
  add_cache(braze);

  return braze.main(count, arguments);
}
