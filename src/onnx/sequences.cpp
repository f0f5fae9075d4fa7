// Follows each sequence from where it is made to where it is read, so that only tensors are left.

#include <algorithm>
#include <iterator>
#include <list>
#include <unordered_map>
#include <utility>
#include <variant>

#include "base/error.h"
#include "base/scalar.h"
#include "onnx/context.h"
#include "onnx/proto.h"

namespace braze::onnx {
namespace {

/// A Loop's inputs before its carried values, and likewise its body's.
constexpr std::size_t loop_settings = 2;

struct List {
  Names elements;
};

/// The parts that SplitToSequence cuts a tensor into.
struct Split {
  std::string whole;
  std::string lengths;
  std::int64_t axis;
  bool keeps_axis;
};

/// In a loop's body: what the steps before have appended to a carried value, and then `appended`.
struct Growing {
  std::string carried;
  Names appended;
};

/// What a loop's steps have appended, one element each. Its reader decides how they are gathered.
struct Collection {
  NodeProto* loop;
  GraphProto* body;
  std::string element;
};

using Sequence = std::variant<List, Split, Growing, Collection>;

bool reads_sequence(const NodeProto& node) {
  return node.op == "SequenceAt" || node.op == "SequenceLength" || node.op == "ConcatFromSequence";
}

bool has_sequences(const GraphProto& graph) {
  return std::ranges::any_of(graph.nodes, [](const NodeProto& node) {
    return node.op.find("Sequence") != std::string::npos ||
           std::ranges::any_of(node.attributes, [](const auto& entry) {
             return entry.second.graph && has_sequences(*entry.second.graph);
           });
  });
}

std::string input_of(const NodeProto& node, std::size_t index) {
  return index < node.inputs.size() ? node.inputs[index] : "";
}

std::int64_t integer_of(const NodeProto& node, std::string_view name, std::int64_t otherwise) {
  const auto found = node.attributes.find(name);
  return found == node.attributes.end() || found->second.integers.empty()
             ? otherwise
             : found->second.integers[0];
}

template <typename T>
void erase_at(std::vector<T>& list, std::size_t position) {
  list.erase(list.begin() + static_cast<std::ptrdiff_t>(position));
}

class Tracer {
 public:
  /// Leaves it to the caller to look at the graph's outputs.
  void rewrite(GraphProto& graph) {
    for (const TensorProto& tensor : graph.initializers) {
      note_constant(tensor.name, tensor);
    }

    // A collection points at its loop.
    std::list<NodeProto> kept;
    for (NodeProto& given : graph.nodes) {
      NodeProto& node = kept.emplace_back(std::move(given));
      if (!with_context(context_of(node), [&] { return stays(node); })) {
        kept.pop_back();
      }
    }
    graph.nodes.assign(std::make_move_iterator(kept.begin()), std::make_move_iterator(kept.end()));
  }

  void require_tensor_outputs(const GraphProto& graph) const {
    for (const ValueInfo& output : graph.outputs) {
      if (sequences_.contains(output.name)) {
        fail(ErrorKind::unsupported, "the output '{}' is a sequence, which is not supported",
             output.name);
      }
    }
  }

 private:
  bool stays(NodeProto& node) {
    if (std::optional<Sequence> made = made_by(node)) {
      if (!node.outputs.empty()) {
        sequences_.insert_or_assign(node.outputs[0], std::move(*made));
      }
      return false;
    }

    if (reads_sequence(node)) {
      rewrite_reader(node);
    } else if (node.op == "Constant" && !node.outputs.empty()) {
      note_constant(node);
    }
    for (auto& [name, attribute] : node.attributes) {
      if (attribute.graph) {
        const auto body = std::make_shared<GraphProto>(*attribute.graph);
        attribute.graph = body;
        rewrite_body(*body, node);
      }
    }
    for (const std::string& input : node.inputs) {
      if (sequences_.contains(input)) {
        fail(ErrorKind::unsupported, "a sequence as its input '{}' is not supported", input);
      }
    }
    return true;
  }

  void note_constant(const std::string& name, const TensorProto& tensor) {
    const std::optional<DType> type = find_element_type(tensor.type);
    if ((type == i32 || type == i64) && tensor.data.bytes.size() == size_of(*type)) {
      constants_[name] = Scalar::load(*type, tensor.data.bytes.data()).as_integer();
    }
  }

  void note_constant(const NodeProto& node) {
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.tensor) {
        note_constant(node.outputs[0], *attribute.tensor);
      } else if (attribute.integers.size() == 1) {
        constants_[node.outputs[0]] = attribute.integers[0];
      }
    }
  }

  const Sequence& first_input(const NodeProto& node) const {
    const auto found = sequences_.find(input_of(node, 0));
    if (found == sequences_.end()) {
      fail(ErrorKind::unsupported, "'{}' is not a sequence that the model makes itself",
           input_of(node, 0));
    }
    return found->second;
  }

  std::optional<Sequence> made_by(const NodeProto& node) const {
    if (node.op == "SequenceEmpty" || node.op == "SequenceConstruct") {
      return List{node.inputs};
    }
    if (node.op == "SplitToSequence") {
      return Split{input_of(node, 0), input_of(node, 1), integer_of(node, "axis", 0),
                   integer_of(node, "keepdims", 1) != 0};
    }
    if (node.op == "SequenceInsert" || node.op == "SequenceErase") {
      return edited(node, first_input(node));
    }
    if (node.op == "Identity" && sequences_.contains(input_of(node, 0))) {
      return first_input(node);
    }
    return std::nullopt;
  }

  Sequence edited(const NodeProto& node, Sequence sequence) const {
    const bool inserts = node.op == "SequenceInsert";
    const std::string position = input_of(node, inserts ? 2 : 1);
    if (auto* growing = std::get_if<Growing>(&sequence); growing && inserts && position.empty()) {
      growing->appended.push_back(input_of(node, 1));
      return sequence;
    }

    auto* list = std::get_if<List>(&sequence);
    if (list == nullptr || (!position.empty() && !constants_.contains(position))) {
      fail(ErrorKind::unsupported,
           "only a list of tensors can be edited, at a constant position; a loop can only append");
    }
    const std::int64_t length = std::ssize(list->elements);
    const std::int64_t last = inserts ? length : length - 1;
    const std::int64_t given = position.empty() ? last : constants_.at(position);
    if (given < -length || given > last) {
      fail_argument("the position {} is outside a sequence of {}", given, length);
    }

    const auto place = list->elements.begin() + (given < 0 ? given + length : given);
    if (inserts) {
      list->elements.insert(place, input_of(node, 1));
    } else {
      list->elements.erase(place);
    }
    return sequence;
  }

  void rewrite_body(GraphProto& body, NodeProto& node) {
    const auto is_carried = [&](std::size_t i) {
      return node.op == "Loop" && i < body.inputs.size() && i <= body.outputs.size() &&
             sequences_.contains(node.inputs[i]);
    };
    Tracer inner = *this;
    for (std::size_t i = loop_settings; i < node.inputs.size(); ++i) {
      if (is_carried(i)) {
        inner.sequences_.insert_or_assign(body.inputs[i].name, Growing{body.inputs[i].name, {}});
      }
    }
    inner.rewrite(body);

    for (std::size_t i = node.inputs.size(); i-- > loop_settings;) {
      if (is_carried(i)) {
        node.outputs.resize(body.outputs.size() - 1);
        node.attributes["joined"].integers = {0};
        const Collection collection{&node, &body, inner.appended(body, i)};
        const auto* first = std::get_if<List>(&sequences_.at(node.inputs[i]));
        if (first == nullptr || !first->elements.empty()) {
          fail(ErrorKind::unsupported, "a sequence that it carries must start empty");
        }
        if (const std::string& name = node.outputs[i - loop_settings]; !name.empty()) {
          sequences_.insert_or_assign(name, collection);
        }
        erase_at(node.inputs, i);
        erase_at(body.inputs, i);
        erase_at(body.outputs, i - 1);
        erase_at(node.outputs, i - loop_settings);
      }
    }
    inner.require_tensor_outputs(body);
  }

  /// What a step appends to the body's input at this position.
  std::string appended(const GraphProto& body, std::size_t input) const {
    const auto found = sequences_.find(body.outputs[input - 1].name);
    const auto* next = found != sequences_.end() ? std::get_if<Growing>(&found->second) : nullptr;
    if (next == nullptr || next->carried != body.inputs[input].name || next->appended.size() != 1) {
      fail(ErrorKind::unsupported,
           "each step must append one tensor to a sequence that it carries");
    }
    return next->appended[0];
  }

  void rewrite_reader(NodeProto& node) const {
    Sequence sequence = first_input(node);
    if (const auto* collection = std::get_if<Collection>(&sequence)) {
      const std::string name = format("{}\t(read by {})", node.inputs[0], join(node.outputs));
      sequence = node.op == "ConcatFromSequence" && integer_of(node, "new_axis", 0) == 0
                     ? joined(*collection, node, name)
                     : stacked(*collection, name);
    }

    node.inputs = {input_of(node, 1), ""};
    node.attributes.erase("split_axis");
    if (const auto* list = std::get_if<List>(&sequence)) {
      node.inputs.insert(node.inputs.end(), list->elements.begin(), list->elements.end());
    } else if (const auto* split = std::get_if<Split>(&sequence)) {
      node.inputs = {node.inputs[0], split->lengths, split->whole};
      node.attributes["split_axis"].integers = {split->axis};
      node.attributes["keepdims"].integers = {split->keeps_axis ? 1 : 0};
    } else {
      fail(ErrorKind::unsupported, "reading a sequence in the loop that makes it is not supported");
    }
  }

  /// As one more scan output, before those that are joined.
  static Sequence stacked(const Collection& collection, const std::string& name) {
    const auto& [loop, body, element] = collection;
    const std::int64_t joined = integer_of(*loop, "joined", 0);
    body->outputs.insert(body->outputs.end() - joined, {.name = element});
    loop->outputs.insert(loop->outputs.end() - joined, name);
    return Split{name, "", 0, false};
  }

  /// The elements may differ along the reader's axis. The loop joins them along their first, so
  /// each step moves that axis there, and the reader moves it back.
  static Sequence joined(const Collection& collection, NodeProto& reader, const std::string& name) {
    const auto& [loop, body, element] = collection;
    NodeProto& step = body->nodes.emplace_back(reader);
    step.inputs = {"", "", element};
    step.outputs = {name + " part"};
    step.attributes.erase("split_axis");
    step.attributes["axis_to_first"].integers = {1};
    reader.attributes["axis_from_first"].integers = {1};

    body->outputs.push_back({.name = step.outputs[0]});
    loop->outputs.push_back(name);
    ++loop->attributes["joined"].integers.at(0);
    return List{{name}};
  }

  std::unordered_map<std::string, Sequence> sequences_;
  std::unordered_map<std::string, std::int64_t> constants_;
};

}  // namespace

GraphProto without_sequences(GraphProto graph) {
  if (has_sequences(graph)) {
    Tracer tracer;
    tracer.rewrite(graph);
    tracer.require_tensor_outputs(graph);
  }
  return graph;
}

}  // namespace braze::onnx
