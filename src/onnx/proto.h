// The messages of an ONNX file that importing needs, as plain data.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/file.h"
#include "braze/ports.h"

namespace braze::onnx {

/// Limits on a file, far above what real models need. docs/onnx.md states them.
inline constexpr std::size_t max_file_bytes = std::size_t{1} << 31;
inline constexpr std::size_t max_nodes = 1'000'000;
inline constexpr int max_nesting = 32;

/// The element type for a TensorProto.DataType. A *narrow* one, such as int4, is held in a wider
/// type. Any other that Braze lacks is an error that names it.
DType element_type(std::int64_t code);
std::optional<DType> find_element_type(std::int64_t code);
/// The bits of an element, or 0 if the type is not narrow.
int narrow_bits(std::int64_t code);
std::int64_t element_code(DType type);

struct TensorProto {
  std::string name;
  std::int64_t type = 0;
  std::vector<std::int64_t> shape;
  /// Dense and little-endian, however the file stored it, and narrow elements still packed.
  /// Empty if Braze lacks the type.
  SharedBytes data;
};

using Names = std::vector<std::string>;

struct GraphProto;

/// A single number or string is a list of one.
struct Attribute {
  std::vector<std::int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
  /// In a function's body, the attribute of the call that this one stands for.
  std::string reference;
};

using Attributes = std::map<std::string, Attribute, std::less<>>;

struct NodeProto {
  std::string name;
  /// "Add", or outside the default domain, "com.microsoft.Gelu".
  std::string op;
  std::string domain;
  std::string overload;
  /// The version of its domain. inline_functions sets it.
  std::int64_t version = 0;
  /// An empty name is an optional one that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
};

/// What messages call it.
inline const std::string& name_of(const NodeProto& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

struct Dimension {
  std::optional<std::int64_t> size;
  std::string name;
};

struct ValueInfo {
  std::string name;
  /// "tensor", "sequence" and so on; empty if the file does not say.
  std::string kind;
  std::int64_t type = 0;
  std::optional<std::vector<Dimension>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

/// The version of each domain. The default domain is "".
using Opsets = std::map<std::string, std::int64_t>;

struct FunctionProto {
  std::string op;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes defaults;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

struct ModelProto {
  GraphProto graph;
  Opsets opsets;
  std::vector<FunctionProto> functions;
  /// Without the ports.
  Metadata metadata;
};

class ExternalData;

/// Weights stay in `file` wherever it stores them densely.
ModelProto parse_model(const SharedBytes& file, ExternalData& external);

/// The main graph with each call of a function of the model replaced by that function's body.
GraphProto inline_functions(ModelProto model);

/// The graph with each node after those that it reads from, and the graphs inside it likewise.
/// Throws if there is a cycle, or a name that nothing defines.
GraphProto topologically_sorted(GraphProto graph);

/// The sorted graph with those ports, and only the nodes that its outputs then need.
GraphProto selected(GraphProto graph, const Selection& selection);
void describe_ports(const GraphProto& graph, Metadata& metadata);

/// The sorted graph with no sequences: what reads one takes the tensors that it is made of, as
/// operators/sequence.cpp describes.
GraphProto without_sequences(GraphProto graph);

}  // namespace braze::onnx
