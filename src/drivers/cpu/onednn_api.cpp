#include "drivers/cpu/onednn_api.h"

#include "base/shared_library.h"

namespace braze::cpu::dnnl {
namespace {

Api open_library() {
  const SharedLibrary library("oneDNN 2 (Debian's libdnnl2)", {"libdnnl.so.2"});
  Api functions;
#define BRAZE_BIND(name, ...) library.bind(functions.name, #name);
  BRAZE_DNNL_FUNCTIONS(BRAZE_BIND)
#undef BRAZE_BIND
  return functions;
}

}  // namespace

const Api& api() {
  static const Api functions = open_library();
  return functions;
}

}  // namespace braze::cpu::dnnl
