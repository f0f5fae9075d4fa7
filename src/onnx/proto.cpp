// Reads the wire format. The field numbers are those of onnx.proto.

#include "onnx/proto.h"

#include <algorithm>
#include <bit>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "base/rounding.h"
#include "base/scalar.h"
#include "onnx/context.h"
#include "onnx/external_data.h"

namespace braze::onnx {
namespace {

using protozero::pbf_wire_type;

struct TypeRow {
  std::string_view name;
  std::optional<DType> type;
  /// If not 0, Braze lacks the type, whose elements have so many bits, and `type` only holds it.
  int narrow_bits = 0;
};

/// Indexed by TensorProto.DataType.
constexpr TypeRow types[] = {
    {"undefined", {}},
    {"float", f32},
    {"uint8", u8},
    {"int8", i8},
    {"uint16", u16},
    {"int16", i16},
    {"int32", i32},
    {"int64", i64},
    {"string", {}},
    {"bool", boolean},
    {"float16", f16},
    {"double", f64},
    {"uint32", u32},
    {"uint64", u64},
    {"complex64", {}},
    {"complex128", {}},
    {"bfloat16", bf16},
    {"float8e4m3fn", f8e4m3},
    {"float8e4m3fnuz", f32, 8},
    {"float8e5m2", f8e5m2},
    {"float8e5m2fnuz", f32, 8},
    {"uint4", u8, 4},
    {"int4", i8, 4},
    {"float4e2m1", f32, 4},
    {"float8e8m0", f32, 8},
    {"uint2", u8, 2},
    {"int2", i8, 2},
    {"float6e2m3", {}},
    {"float6e3m2", {}},
};

/// The fields of one message in turn. Those that nobody reads are skipped.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() {
    if (unread_) {
      reader_.skip();
    }
    return unread_ = reader_.next();
  }

  std::uint32_t number() const { return reader_.tag(); }

  std::int64_t integer() { return take(pbf_wire_type::varint).get_int64(); }
  std::string text() { return std::string(bytes()); }

  std::string_view bytes() {
    const protozero::data_view view = take(pbf_wire_type::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  /// Calls `use` on each integer of a repeated field, packed or not.
  template <typename Use>
  void integers(Use use) {
    if (!is_packed()) {
      use(integer());
      return;
    }
    for (const std::int64_t value : take(pbf_wire_type::length_delimited).get_packed_int64()) {
      use(value);
    }
  }

  /// Appends the bytes of a repeated float or double, packed or not.
  void reals(DType type, std::string& data) {
    if (is_packed()) {
      data += bytes();
      return;
    }
    const std::uint64_t bits = type == f32 ? take(pbf_wire_type::fixed32).get_fixed32()
                                           : take(pbf_wire_type::fixed64).get_fixed64();
    data.append(std::bit_cast<std::array<char, sizeof bits>>(bits).data(), size_of(type));
  }

 private:
  bool is_packed() const { return reader_.wire_type() == pbf_wire_type::length_delimited; }

  protozero::pbf_reader& take(pbf_wire_type expected) {
    if (reader_.wire_type() != expected) {
      throw protozero::unknown_pbf_wire_type_exception();
    }
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool unread_ = false;
};

std::string domain_named(std::string name) {
  return name == "ai.onnx" ? "" : std::move(name);
}

std::string qualified(const std::string& domain, const std::string& name) {
  return domain.empty() ? name : domain + "." + name;
}

void add_entry(std::string_view message, std::map<std::string, std::string>& entries) {
  std::string key;
  std::string value;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) {
      key = field.text();
    } else if (field.number() == 2) {
      value = field.text();
    }
  }
  entries[key] = value;
}

void add_opset(std::string_view message, Opsets& opsets) {
  std::string domain;
  std::int64_t version = 0;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) {
      domain = domain_named(field.text());
    } else if (field.number() == 2) {
      version = field.integer();
    }
  }
  opsets[domain] = std::max(opsets[domain], version);
}

Dimension parse_dimension(std::string_view message) {
  Dimension dimension;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) {
      // Some converters write -1 for a dynamic size.
      const std::int64_t size = field.integer();
      dimension.size = size >= 0 ? std::optional(size) : std::nullopt;
    } else if (field.number() == 2) {
      dimension.name = field.text();
    }
  }
  return dimension;
}

void parse_tensor_type(std::string_view message, ValueInfo& info) {
  for (Fields field(message); field.next();) {
    if (field.number() == 1) {
      info.type = field.integer();
    } else if (field.number() == 2) {
      std::vector<Dimension>& shape = info.shape.emplace();
      for (Fields dimension(field.bytes()); dimension.next();) {
        if (dimension.number() == 1) {
          shape.push_back(parse_dimension(dimension.bytes()));
        }
      }
    }
  }
}

ValueInfo parse_value_info(std::string_view message) {
  static const std::map<std::uint32_t, std::string> kinds = {
      {1, "tensor"}, {4, "sequence"}, {5, "map"}, {8, "sparse tensor"}, {9, "optional"}};

  ValueInfo info;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) {
      info.name = field.text();
    } else if (field.number() == 2) {
      for (Fields type(field.bytes()); type.next();) {
        if (const auto kind = kinds.find(type.number()); kind != kinds.end()) {
          info.kind = kind->second;
        }
        if (type.number() == 1) {
          parse_tensor_type(type.bytes(), info);
        }
      }
    }
  }
  return info;
}

void describe_graph(std::string_view message, Metadata& metadata) {
  for (Fields field(message); field.next();) {
    if (field.number() == 2) {
      metadata.graph_name = field.text();
    } else if (field.number() == 10) {
      metadata.graph_description = field.text();
    }
  }
}

void describe_model(Fields& field, Metadata& metadata) {
  switch (field.number()) {
    case 2:
      metadata.producer = field.text();
      break;
    case 4:
      metadata.domain = field.text();
      break;
    case 5:
      metadata.version = field.integer();
      break;
    case 6:
      metadata.description = field.text();
      break;
    case 14:
      add_entry(field.bytes(), metadata.properties);
      break;
    default:
      break;
  }
}

std::size_t byte_count(const TensorProto& tensor, DType type) {
  auto count = static_cast<std::int64_t>(size_of(type));
  for (const std::int64_t size : tensor.shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) {
      fail_argument("the shape [{}] is not possible", join(tensor.shape));
    }
  }
  const int bits = narrow_bits(tensor.type);
  return bits != 0 ? ceil_div(count, 8 / bits) : count;
}

/// The forms in which a tensor's elements may come.
struct Storage {
  std::optional<std::string_view> raw;
  std::string reals;
  std::vector<std::int64_t> integers;
  bool is_external = false;
  std::map<std::string, std::string> entries;
};

class Parser {
 public:
  Parser(const SharedBytes& file, ExternalData& external) : file_(file), external_(external) {}

  ModelProto model() {
    ModelProto model;
    bool has_graph = false;
    for (Fields field(file_.bytes); field.next();) {
      if (field.number() == 7) {
        const std::string_view message = field.bytes();
        model.graph = graph(message, 0);
        describe_graph(message, model.metadata);
        has_graph = true;
      } else if (field.number() == 8) {
        add_opset(field.bytes(), model.opsets);
      } else if (field.number() == 25) {
        model.functions.push_back(function(field.bytes()));
      } else {
        describe_model(field, model.metadata);
      }
    }
    if (!has_graph || model.opsets.empty()) {
      fail_argument("it is cut short, or is not an ONNX model: it has no {}",
                    has_graph ? "operator set" : "graph");
    }
    return model;
  }

 private:
  GraphProto graph(std::string_view message, int depth) {
    if (depth > max_nesting) {
      fail(ErrorKind::unsupported, "its graphs nest more than {} deep", max_nesting);
    }

    GraphProto graph;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1:
          graph.nodes.push_back(node(field.bytes(), depth));
          break;
        case 5:
          graph.initializers.push_back(tensor(field.bytes()));
          break;
        case 11:
          graph.inputs.push_back(parse_value_info(field.bytes()));
          break;
        case 12:
          graph.outputs.push_back(parse_value_info(field.bytes()));
          break;
        case 15:
          fail(ErrorKind::unsupported, "sparse initializers are not supported");
        default:
          break;
      }
    }
    return graph;
  }

  FunctionProto function(std::string_view message) {
    FunctionProto function;
    std::string domain;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1:
          function.op = field.text();
          break;
        case 4:
          function.inputs.push_back(field.text());
          break;
        case 5:
          function.outputs.push_back(field.text());
          break;
        case 7:
          function.nodes.push_back(node(field.bytes(), 0));
          break;
        case 9:
          add_opset(field.bytes(), function.opsets);
          break;
        case 10:
          domain = domain_named(field.text());
          break;
        case 11:
          add_attribute(field.bytes(), function.defaults, 0);
          break;
        case 13:
          function.overload = field.text();
          break;
        default:
          break;
      }
    }
    function.op = qualified(domain, function.op);
    return function;
  }

  NodeProto node(std::string_view message, int depth) {
    if (++node_count_ > max_nodes) {
      fail(ErrorKind::unsupported, "it has more than {} nodes", max_nodes);
    }

    NodeProto node;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1:
          node.inputs.push_back(field.text());
          break;
        case 2:
          node.outputs.push_back(field.text());
          break;
        case 3:
          node.name = field.text();
          break;
        case 4:
          node.op = field.text();
          break;
        case 5:
          add_attribute(field.bytes(), node.attributes, depth);
          break;
        case 7:
          node.domain = domain_named(field.text());
          break;
        case 8:
          node.overload = field.text();
          break;
        default:
          break;
      }
    }
    node.op = qualified(node.domain, node.op);
    return node;
  }

  void add_attribute(std::string_view message, Attributes& attributes, int depth) {
    std::string name;
    Attribute attribute;
    std::string floats;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1:
          name = field.text();
          break;
        case 2:
        case 7:
          field.reals(f32, floats);
          break;
        case 3:
        case 8:
          field.integers([&](std::int64_t value) { attribute.integers.push_back(value); });
          break;
        case 4:
        case 9:
          attribute.texts.push_back(field.text());
          break;
        case 5:
          attribute.tensor = std::make_shared<TensorProto>(tensor(field.bytes()));
          break;
        case 6:
          attribute.graph = std::make_shared<GraphProto>(graph(field.bytes(), depth + 1));
          break;
        case 21:
          attribute.reference = field.text();
          break;
        default:
          break;
      }
    }

    for (std::size_t at = 0; at + sizeof(float) <= floats.size(); at += sizeof(float)) {
      attribute.reals.push_back(Scalar::load(f32, &floats[at]).as_double());
    }
    attributes[name] = std::move(attribute);
  }

  TensorProto tensor(std::string_view message) {
    TensorProto tensor;
    Storage storage;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1:
          field.integers([&](std::int64_t size) { tensor.shape.push_back(size); });
          break;
        case 2:
          tensor.type = field.integer();
          break;
        case 4:
        case 10:
          field.reals(field.number() == 4 ? f32 : f64, storage.reals);
          break;
        case 5:
        case 7:
        case 11:
          field.integers([&](std::int64_t value) { storage.integers.push_back(value); });
          break;
        case 8:
          tensor.name = field.text();
          break;
        case 9:
          storage.raw = field.bytes();
          break;
        case 13:
          add_entry(field.bytes(), storage.entries);
          break;
        case 14:
          storage.is_external = field.integer() == 1;
          break;
        default:
          break;
      }
    }

    if (const std::optional<DType> type = find_element_type(tensor.type)) {
      with_context(format("tensor '{}': ", tensor.name), [&] {
        const DType stored = narrow_bits(tensor.type) != 0 ? u8 : *type;
        tensor.data = elements(std::move(storage), stored, byte_count(tensor, stored));
      });
    }
    return tensor;
  }

  SharedBytes elements(Storage storage, DType type, std::size_t size) {
    SharedBytes data;
    if (storage.is_external) {
      data = external_.read(storage.entries, size);
    } else if (storage.raw) {
      data = {file_.owner, *storage.raw};
    } else {
      // Narrow floats are stored among the integers as their bits, and so are bytes of codes.
      for (const std::int64_t value : storage.integers) {
        storage.reals.append(std::bit_cast<std::array<char, sizeof value>>(value).data(),
                             size_of(type));
      }
      data = SharedBytes::own(std::move(storage.reals));
    }

    if (data.bytes.size() != size) {
      fail_argument("it has {} bytes, and its shape needs {}", data.bytes.size(), size);
    }
    const auto is_bit = [](char byte) { return byte == 0 || byte == 1; };
    if (type == boolean && !std::ranges::all_of(data.bytes, is_bit)) {
      fail_argument("it has a boolean that is neither 0 nor 1");
    }
    return data;
  }

  const SharedBytes& file_;
  ExternalData& external_;
  std::size_t node_count_ = 0;
};

}  // namespace

std::optional<DType> find_element_type(std::int64_t code) {
  return code >= 0 && code < std::ssize(types) ? types[code].type : std::nullopt;
}

int narrow_bits(std::int64_t code) {
  return code >= 0 && code < std::ssize(types) ? types[code].narrow_bits : 0;
}

std::int64_t element_code(DType type) {
  return std::ranges::find(types, std::optional(type), &TypeRow::type) - std::begin(types);
}

DType element_type(std::int64_t code) {
  if (const std::optional<DType> type = find_element_type(code)) {
    return *type;
  }
  fail(ErrorKind::unsupported, "the element type {} is not supported",
       code >= 0 && code < std::ssize(types) ? std::string(types[code].name) : format("{}", code));
}

ModelProto parse_model(const SharedBytes& file, ExternalData& external) {
  static constexpr std::pair<std::string_view, std::string_view> impostors[] = {
      {"version https://git-lfs", "a Git LFS pointer, which `git lfs pull` replaces by the model"},
      {"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint"},
      {"\x1f\x8b", "compressed with gzip"},
      {"\x93NUMPY", "a NumPy array"},
      {"GGUF", "a GGUF file"},
      {"<", "HTML or XML"},
  };
  for (const auto& [start, what] : impostors) {
    if (file.bytes.starts_with(start)) {
      fail_argument("it is not an ONNX model: it is {}", what);
    }
  }
  // A FlatBuffer's identifier follows the offset of its root.
  if (file.bytes.substr(0, 8).ends_with("ORTM")) {
    fail_argument("it is not an ONNX model: it is in onnxruntime's own format; use the .onnx file");
  }
  if (file.bytes.empty()) {
    fail_argument("it is empty, not an ONNX model");
  }
  if (file.bytes.size() > max_file_bytes) {
    fail(ErrorKind::unsupported, "it is larger than 2 GiB; save its weights as external data");
  }

  try {
    return Parser(file, external).model();
  } catch (const protozero::end_of_buffer_exception&) {
    fail_argument("it is cut short, or is not an ONNX model");
  } catch (const protozero::exception&) {
    fail_argument("it is not an ONNX model, or is damaged");
  }
}

}  // namespace braze::onnx
