#include "onnx/expansion.h"

#include "base/format.h"

namespace braze::onnx {

Names joined(Names a, const Names& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Names Expansion::inputs(std::size_t count) const {
  Names names = node_.inputs;
  names.resize(count);
  return names;
}

Names Expansion::new_names(std::size_t count) {
  Names names;
  while (names.size() < count) {
    names.push_back(format("part\t{}", ++name_count_));
  }
  return names;
}

Names Expansion::add(std::string_view part, Names inputs, std::size_t output_count,
                     std::int64_t index) {
  parts_.push_back(part_node(part, std::move(inputs), new_names(output_count), index));
  return parts_.back().outputs;
}

void Expansion::finish(std::string_view part, Names inputs) {
  parts_.push_back(part_node(part, std::move(inputs), node_.outputs, 0));
}

Names Expansion::scan(std::string_view part, const Names& fixed, const Names& carried,
                      const Names& scanned, std::int64_t index) {
  const Names arguments = new_names(carried.size() + scanned.size());
  NodeProto& loop =
      add_loop(scan_steps, joined(carried, scanned), carried.size() + 1, arguments,
               part_node(part, joined(fixed, arguments), new_names(carried.size() + 1), index));
  loop.attributes["num_scan_inputs"].integers = {std::ssize(scanned)};
  return loop.outputs;
}

Names Expansion::repeat(std::string_view part, const Names& fixed, const std::string& condition,
                        const Names& carried) {
  const Names counter = new_names(1);
  const Names state = new_names(carried.size());
  const Names arguments = joined(joined(counter, new_names(1)), state);
  NodeProto step =
      part_node(part, joined(joined(fixed, counter), state), new_names(carried.size() + 2), 0);
  return add_loop("Loop", joined({"", condition}, carried), carried.size() + 1, arguments,
                  std::move(step))
      .outputs;
}

void Expansion::finish_with_mask(const Names& inputs) {
  const Names mask = add("mask", inputs, 1);
  const Names count = add("count", mask, 1);
  parts_.back().op = count_of_mask;
  finish("result", joined(joined(inputs, mask), count));
}

NodeProto Expansion::part_node(std::string_view part, Names inputs, Names outputs,
                               std::int64_t index) const {
  NodeProto node = node_;
  node.name = name_of(node_);
  node.op = format("{} {}", node_.op, part);
  node.inputs = std::move(inputs);
  node.outputs = std::move(outputs);
  std::erase_if(node.attributes, [](const auto& entry) { return entry.second.graph != nullptr; });
  node.attributes["index"].integers = {index};
  return node;
}

NodeProto& Expansion::add_loop(std::string_view op, Names inputs, std::size_t output_count,
                               const Names& arguments, NodeProto step) {
  GraphProto body;
  for (const std::string& name : arguments) {
    body.inputs.push_back({name});
  }
  for (const std::string& name : step.outputs) {
    body.outputs.push_back({name});
  }
  body.nodes.push_back(std::move(step));

  NodeProto& loop =
      parts_.emplace_back(part_node("steps", std::move(inputs), new_names(output_count), 0));
  loop.op = op;
  loop.attributes["body"].graph = std::make_shared<GraphProto>(std::move(body));
  return loop;
}

}  // namespace braze::onnx
