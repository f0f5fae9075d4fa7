// The numbers are those of onnx.proto's fields.
#include "model_writer.h"

#include <protozero/pbf_writer.hpp>

#include "base/private_copy.h"

namespace braze::provider {
namespace {

using Message = protozero::pbf_writer;
using Files = decltype(WrittenModel::external_data);

void write_graph(Message graph, const Part& part, Files& files);

void write_tensor(Message tensor, const std::string& name, Ort::ConstValue value, Files& files) {
  const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
  for (const std::int64_t size : type.GetShape()) {
    tensor.add_int64(1, size);
  }
  tensor.add_int32(2, type.GetElementType());
  tensor.add_string(8, name);
  tensor.add_bool(14, true);

  const std::string location = std::to_string(files.size());
  Message entry(tensor, 13);
  entry.add_string(1, "location");
  entry.add_string(2, location);
  const auto* const data = static_cast<const char*>(value.GetTensorRawData());
  files[location] = SharedBytes::own({data, data + value.GetTensorSizeInBytes()});
}

/// The library drops a message that is empty, as the shape of a scalar is.
std::string shape_of(Ort::ConstTensorTypeAndShapeInfo type) {
  const std::vector<std::int64_t> sizes = type.GetShape();
  const std::vector<const char*> names = type.GetSymbolicDimensions();
  std::string bytes;
  Message shape(bytes);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    Message dimension(shape, 1);
    if (sizes[axis] >= 0) {
      dimension.add_int64(1, sizes[axis]);
    } else {
      dimension.add_string(2, names[axis]);
    }
  }
  return bytes;
}

void write_port(Message port, Ort::ConstValueInfo value) {
  port.add_string(1, value.GetName());
  if (const Ort::ConstTensorTypeAndShapeInfo known = tensor_type_of(value); known != nullptr) {
    Message type(port, 2);
    Message tensor(type, 1);
    tensor.add_int32(1, known.GetElementType());
    if (known.HasShape()) {
      tensor.add_message(2, shape_of(known));
    }
  }
}

template <typename Value>
std::vector<Value> values_of(Ort::ConstOpAttr attribute, bool is_list) {
  std::vector<Value> values(is_list ? 0 : 1);
  Ort::ThrowOnError(is_list ? attribute.GetValueArray(values) : attribute.GetValue(values[0]));
  return values;
}

void write_attribute(Message message, Ort::ConstOpAttr attribute, Files& files) {
  message.add_string(1, attribute.GetName());
  const OrtOpAttrType type = attribute.GetType();
  if (const bool is_list = type == ORT_OP_ATTR_FLOATS; is_list || type == ORT_OP_ATTR_FLOAT) {
    for (const float value : values_of<float>(attribute, is_list)) {
      message.add_float(is_list ? 7 : 2, value);
    }
  }
  if (const bool is_list = type == ORT_OP_ATTR_INTS; is_list || type == ORT_OP_ATTR_INT) {
    for (const std::int64_t value : values_of<std::int64_t>(attribute, is_list)) {
      message.add_int64(is_list ? 8 : 3, value);
    }
  }
  if (const bool is_list = type == ORT_OP_ATTR_STRINGS; is_list || type == ORT_OP_ATTR_STRING) {
    for (const std::string& value : values_of<std::string>(attribute, is_list)) {
      message.add_string(is_list ? 9 : 4, value);
    }
  }
  if (type == ORT_OP_ATTR_TENSOR) {
    Ort::Value value;
    Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
    write_tensor({message, 5}, "", value.GetConst(), files);
  }
}

void write_node(Message message, Ort::ConstNode node, Files& files) {
  for (const auto& [field, values] : {std::pair(1, node.GetInputs()), {2, node.GetOutputs()}}) {
    for (const Ort::ConstValueInfo& value : values) {
      message.add_string(field, value != nullptr ? value.GetName() : "");
    }
  }
  message.add_string(3, node.GetName());
  message.add_string(4, node.GetOperatorType());
  message.add_string(7, node.GetDomain());

  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    if (attribute.GetType() != ORT_OP_ATTR_GRAPH) {
      write_attribute({message, 5}, attribute, files);
    }
  }
  for (const auto& [name, inner] : node.GetSubgraphs()) {
    Message attribute(message, 5);
    attribute.add_string(1, name);
    write_graph({attribute, 6},
                {inner.GetNodes(), inner.GetInitializers(), inner.GetInputs(), inner.GetOutputs()},
                files);
  }
}

void write_graph(Message graph, const Part& part, Files& files) {
  for (const Ort::ConstNode& node : part.nodes) {
    write_node({graph, 1}, node, files);
  }
  for (const Ort::ConstValueInfo& constant : part.constants) {
    Ort::ConstValue value;
    Ort::ThrowOnError(constant.GetInitializer(value));
    write_tensor({graph, 5}, constant.GetName(), value, files);
  }
  for (const Ort::ConstValueInfo& input : part.inputs) {
    write_port({graph, 11}, input);
  }
  for (const Ort::ConstValueInfo& output : part.outputs) {
    write_port({graph, 12}, output);
  }
}

}  // namespace

WrittenModel write_model(Ort::ConstGraph graph, const Part& part) {
  WrittenModel written;
  Message model(written.bytes);
  write_graph({model, 7}, part, written.external_data);
  for (const auto& [domain, version] : graph.GetOperatorSets()) {
    Message opset(model, 8);
    opset.add_string(1, domain);
    opset.add_int64(2, version);
  }

  // A program keeps its source, beside the packed or uploaded weights.
  std::vector<SharedBytes*> weights;
  for (auto& [location, data] : written.external_data) {
    weights.push_back(&data);
  }
  move_to_disk(weights);
  return written;
}

}  // namespace braze::provider
