// Programs from files.
#include "api/graph/program_state.h"
#include "base/file.h"
#include "graph/text.h"
#include "onnx/model.h"

namespace braze {

Program load(const std::string& path, const Device& device) {
  if (path.ends_with(".braze")) {
    return make_program(graph::parse_graph(map_file(path).bytes, path), device);
  }
  const onnx::Model model = onnx::Model::open(path);
  std::vector<Port> outputs;
  for (const auto& [name, type, shape] : model.outputs()) {
    outputs.push_back({name, type, shape});
  }
  return make_program(
      model.signature(), outputs, model.operation_count(),
      [model](const graph::Sample* sample) { return model.import(sample); }, device);
}

}  // namespace braze
