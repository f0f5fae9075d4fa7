#include "command.h"

namespace braze::tools {

// Each subcommand is declared here, as `void add_name(Command& braze);`, and defined in name.cpp.

}  // namespace braze::tools

int main(int count, char** arguments) {
  using namespace braze::tools;

  Command braze("braze", "A fusion compiler and kernel runtime", BRAZE_VERSION);

  return braze.main(count, arguments);
}
