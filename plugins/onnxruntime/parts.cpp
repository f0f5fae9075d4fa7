#include "parts.h"

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "onnx/operators.h"

namespace braze::provider {
namespace {

using Values = std::vector<Ort::ConstValueInfo>;

/// An optional input or output that is left out is null.
Values present(Values values) {
  std::erase_if(values, [](const OrtValueInfo* value) { return value == nullptr; });
  return values;
}

Values reads_of(Ort::ConstNode node) {
  Values reads = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(reads));
  return present(std::move(reads));
}

bool has_foreign_type(Ort::ConstValueInfo value) {
  const Ort::ConstTensorTypeAndShapeInfo type = tensor_type_of(value);
  return type == nullptr ? value.TypeInfo() != nullptr
                         : !onnx::find_element_type(type.GetElementType());
}

/// Whether onnxruntime's tensor is also a program's, as it lies in memory.
bool can_cross(Ort::ConstValueInfo value) {
  const Ort::ConstTensorTypeAndShapeInfo type = tensor_type_of(value);
  return type != nullptr && onnx::narrow_bits(type.GetElementType()) == 0;
}

bool is_supported(Ort::ConstNode node) {
  const std::string domain = node.GetDomain();
  return onnx::find_operator((domain.empty() ? "" : domain + ".") + node.GetOperatorType()) &&
         std::ranges::none_of(reads_of(node), has_foreign_type) &&
         std::ranges::none_of(present(node.GetOutputs()), has_foreign_type) &&
         std::ranges::all_of(node.GetSubgraphs(), [](const Ort::AttrNameSubgraph& inner) {
           return std::ranges::all_of(inner.sub_graph.GetNodes(), is_supported);
         });
}

/// Stages run in turn. The even ones are Braze's, and each node is in the first that it can be.
class Stages {
 public:
  Stages(Ort::ConstGraph graph, const std::set<std::size_t>& refused) {
    for (const Ort::ConstNode& node : graph.GetNodes()) {
      add(node, !refused.contains(node.GetId()) && is_supported(node));
    }
    for (const Ort::ConstValueInfo& output : graph.GetOutputs()) {
      read_elsewhere_.insert(output.GetName());
    }
  }

  std::vector<Part> parts() const {
    std::vector<Part> parts;
    for (const auto& [stage, nodes] : nodes_) {
      if (Part part = part_of(stage, nodes); stage % 2 == 0 && !part.outputs.empty()) {
        parts.push_back(std::move(part));
      }
    }
    return parts;
  }

 private:
  /// -1 for the graph's own inputs.
  int stage_of(Ort::ConstValueInfo value) const {
    const auto found = stages_.find(value.GetName());
    return found != stages_.end() ? found->second : -1;
  }

  void add(Ort::ConstNode node, bool is_ours) {
    const Values reads = reads_of(node);
    int stage = 0;
    for (const Ort::ConstValueInfo& read : reads) {
      stage = std::max(stage, stage_of(read));
    }

    const int own_stage = stage + stage % 2;
    is_ours = is_ours && std::ranges::all_of(reads, [&](Ort::ConstValueInfo read) {
                return stage_of(read) == own_stage || read.IsConstantInitializer() ||
                       (can_cross(read) && tensor_type_of(read).HasShape());
              });
    stage = is_ours ? own_stage : stage | 1;

    nodes_[stage].push_back(node);
    for (const Ort::ConstValueInfo& read : reads) {
      if (stage_of(read) != stage) {
        read_elsewhere_.insert(read.GetName());
      }
    }
    for (const Ort::ConstValueInfo& output : present(node.GetOutputs())) {
      stages_[output.GetName()] = stage;
    }
  }

  /// It has no outputs if one of them could not be given.
  Part part_of(int stage, const std::vector<Ort::ConstNode>& nodes) const {
    Part part{nodes};
    std::unordered_set<std::string> seen;
    for (const Ort::ConstNode& node : nodes) {
      for (const Ort::ConstValueInfo& read : reads_of(node)) {
        if (stage_of(read) != stage && seen.insert(read.GetName()).second) {
          (read.IsConstantInitializer() ? part.constants : part.inputs).push_back(read);
        }
      }
      std::ranges::copy_if(
          present(node.GetOutputs()), std::back_inserter(part.outputs),
          [&](Ort::ConstValueInfo output) { return read_elsewhere_.contains(output.GetName()); });
    }
    if (!std::ranges::all_of(part.outputs, can_cross)) {
      part.outputs.clear();
    }
    return part;
  }

  std::map<int, std::vector<Ort::ConstNode>> nodes_;
  std::unordered_map<std::string, int> stages_;
  std::unordered_set<std::string> read_elsewhere_;
};

}  // namespace

std::vector<Part> parts_of(Ort::ConstGraph graph, const std::set<std::size_t>& refused) {
  return Stages(graph, refused).parts();
}

Ort::ConstTensorTypeAndShapeInfo tensor_type_of(Ort::ConstValueInfo value) {
  const Ort::ConstTypeInfo type = value.TypeInfo();
  return type != nullptr && type.GetONNXType() == ONNX_TYPE_TENSOR
             ? type.GetTensorTypeAndShapeInfo()
             : Ort::ConstTensorTypeAndShapeInfo(nullptr);
}

}  // namespace braze::provider
