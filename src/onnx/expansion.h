// An operator that needs several stages is written as several nodes, its parts.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "onnx/proto.h"

namespace braze::onnx {

using Names = std::vector<std::string>;

Names joined(Names a, const Names& b);

/// The name of a part has a space in it, which keeps files from using it.
inline bool is_part(std::string_view op) {
  return op.find(' ') != std::string_view::npos;
}

/// The parts that the splitter knows: a Scan along first axes, and a count that is always read.
inline constexpr std::string_view scan_steps = "Scan steps";
inline constexpr std::string_view count_of_mask = "mask count";

class Expansion {
 public:
  /// `name_count` keeps new names apart.
  Expansion(const NodeProto& node, std::size_t& name_count)
      : node_(node), name_count_(name_count) {}

  const NodeProto& node() const { return node_; }
  std::vector<NodeProto>& parts() { return parts_; }

  /// The node's first inputs, with empty names for those that it lacks.
  Names inputs(std::size_t count) const;
  Names new_names(std::size_t count);

  /// Adds "<the node's operator> <part>", which has the node's attributes, graphs aside, and the
  /// attribute "index". Returns its outputs.
  Names add(std::string_view part, Names inputs, std::size_t output_count, std::int64_t index = 0);
  /// Adds the part that gives the node's outputs.
  void finish(std::string_view part, Names inputs);

  /// Repeats a part that takes `fixed`, `carried` and a slice of each of `scanned`, and gives
  /// `carried` and one value to collect. Returns the last of those carried, and the collection.
  Names scan(std::string_view part, const Names& fixed, const Names& carried, const Names& scanned,
             std::int64_t index);
  /// Likewise, while `condition` holds. The part takes `fixed`, the step's number and `carried`,
  /// and gives the next condition first.
  Names repeat(std::string_view part, const Names& fixed, const std::string& condition,
               const Names& carried);

  /// Finishes an operator that keeps some elements. Its part "mask" takes `inputs` and gives a
  /// vector of booleans. Its part "result" takes `inputs`, the mask and how many of those are true.
  void finish_with_mask(const Names& inputs);

 private:
  NodeProto part_node(std::string_view part, Names inputs, Names outputs, std::int64_t index) const;
  NodeProto& add_loop(std::string_view op, Names inputs, std::size_t output_count,
                      const Names& arguments, NodeProto step);

  const NodeProto& node_;
  std::size_t& name_count_;
  std::vector<NodeProto> parts_;
};

}  // namespace braze::onnx
