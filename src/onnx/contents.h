// What all imports of one model share.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "graph/text/text.h"
#include "onnx/narrow_types.h"
#include "onnx/proto.h"

namespace braze::onnx {

/// Where a graph uses each name. What a node's own graphs take from around them counts as read by
/// that node.
struct Uses {
  /// By name, positions in GraphProto::nodes.
  std::unordered_map<std::string, std::size_t> last_read;
  std::unordered_map<std::string, std::size_t> last_definition;
  /// What it takes from the graphs around it, sorted.
  Names free;
};

/// Any thread may use it.
class Contents {
 public:
  Contents(GraphProto graph, graph::Settings settings)
      : graph(std::move(graph)), settings(std::move(settings)) {}

  const GraphProto graph;
  const graph::Settings settings;
  const NarrowTypes narrow_types = find_narrow_types(graph);

  /// Of `graph`, or of one inside it.
  const Uses& uses_of(const GraphProto& part) const;

  /// Null unless a region was kept under that key and is still in use.
  graph::RegionPointer find_region(const std::string& key) const;
  void keep_region(const std::string& key, const graph::RegionPointer& region) const;

 private:
  Uses find_uses(const GraphProto& part) const;

  mutable std::recursive_mutex mutex_;
  mutable std::map<const GraphProto*, Uses> uses_;
  mutable std::map<std::string, std::weak_ptr<const graph::Region>> regions_;
};

}  // namespace braze::onnx
