// Writes small ONNX files. The numbers are the fields of onnx.proto.
#pragma once

#include <map>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <variant>
#include <vector>

#include "onnx/model.h"

namespace braze::onnx {

/// The model's one output is that of its last node.
class ModelWriter {
 public:
  static constexpr int float_code = 1;
  static constexpr int int64_code = 7;

  /// A number, or a name, which may be empty.
  using Size = std::variant<int, std::string>;

  std::string input(const std::string& name, const std::vector<Size>& shape,
                    int type = float_code) {
    std::string sizes;
    for (const Size& size : shape) {
      const int* fixed = std::get_if<int>(&size);
      sizes += field(1, fixed != nullptr ? field(1, *fixed) : field(2, std::get<1>(size)));
    }
    graph_ += field(11, field(1, name) + field(2, field(1, field(1, type) + field(2, sizes))));
    return name;
  }

  /// A constant vector of i64.
  std::string integers(const std::vector<std::int64_t>& values) {
    const std::string name = new_name();
    const std::string data(reinterpret_cast<const char*>(values.data()), 8 * values.size());
    graph_ += field(
        5, field(1, std::ssize(values)) + field(2, int64_code) + field(8, name) + field(9, data));
    return name;
  }

  std::string node(const std::string& op, const std::vector<std::string>& inputs,
                   const std::map<std::string, std::int64_t>& attributes = {}) {
    constexpr int integer_attribute = 2;
    output_ = new_name();
    std::string node = field(2, output_) + field(4, op);
    for (const std::string& input : inputs) {
      node += field(1, input);
    }
    for (const auto& [name, value] : attributes) {
      node += field(5, field(1, name) + field(3, value) + field(20, integer_attribute));
    }
    graph_ += field(1, node);
    return output_;
  }

  std::string bytes(int opset = 21) const {
    constexpr int ir_version = 10;
    return field(1, ir_version) + field(7, graph_ + field(12, field(1, output_))) +
           field(8, field(2, opset));
  }

  Model model() const { return Model::from_bytes(SharedBytes::own(bytes()), "test"); }

 private:
  static std::string field(protozero::pbf_tag_type tag, std::int64_t number) {
    std::string bytes;
    protozero::pbf_writer(bytes).add_int64(tag, number);
    return bytes;
  }

  static std::string field(protozero::pbf_tag_type tag, const std::string& text) {
    std::string bytes;
    protozero::pbf_writer(bytes).add_string(tag, text);
    return bytes;
  }

  std::string new_name() { return "t" + std::to_string(++name_count_); }

  std::string graph_;
  std::string output_;
  int name_count_ = 0;
};

}  // namespace braze::onnx
