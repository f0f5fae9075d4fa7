#include "onnx/model.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "onnx/context.h"
#include "onnx/custom.h"
#include "onnx/external_data.h"
#include "onnx/importer.h"
#include "onnx/operators.h"

namespace braze::onnx {
namespace {

void check_nodes(const GraphProto& graph, const graph::Settings& settings,
                 std::set<std::string>& unsupported) {
  for (const NodeProto& node : graph.nodes) {
    if (find_operator(node.op) == nullptr && overloads_of(node.op, settings).empty()) {
      unsupported.insert(node.op);
    } else if (node.domain.empty() && (node.version < 1 || node.version > max_opset)) {
      fail(ErrorKind::unsupported, "it uses opset {}, and opsets 1 to {} are supported",
           node.version, max_opset);
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.graph) {
        check_nodes(*attribute.graph, settings, unsupported);
      }
    }
  }
}

void require_supported(const GraphProto& graph, const graph::Settings& settings) {
  std::set<std::string> unsupported;
  check_nodes(graph, settings, unsupported);
  if (std::ranges::any_of(unsupported, [](const std::string& op) {
        return op.starts_with("com.microsoft.nchwc.");
      })) {
    fail(ErrorKind::unsupported,
         "onnxruntime saved it with nchwc operators, whose layout is for one processor; use the "
         "original model, or one saved at ORT_ENABLE_EXTENDED");
  }
  if (!unsupported.empty()) {
    fail(ErrorKind::unsupported, "it uses operators that are not supported: {}", join(unsupported));
  }
}

}  // namespace

struct Model::State {
  State(SharedBytes file, ExternalData data, const std::string& origin,
        const graph::Settings& settings, Selection ports = {})
      : bytes(std::move(file)), external(std::move(data)), selection(std::move(ports)) {
    with_context(format("cannot load '{}': ", origin), [&] {
      ModelProto model = parse_model(bytes, external);
      std::erase_if(model.functions, [&](const FunctionProto& function) {
        return !overloads_of(function.op, settings).empty();
      });
      metadata = std::move(model.metadata);
      GraphProto graph =
          selected(topologically_sorted(inline_functions(std::move(model))), selection);
      describe_ports(graph, metadata);
      require_supported(graph, settings);
      contents = std::make_shared<const Contents>(without_sequences(std::move(graph)), settings);
      signature = signature_of(contents->graph, settings.ranges);
    });
  }

  SharedBytes bytes;
  ExternalData external;
  Selection selection;
  Metadata metadata;
  std::shared_ptr<const Contents> contents;
  Signature signature;
};

Model Model::from_file(const SharedBytes& bytes, const std::string& path,
                       const graph::Settings& settings) {
  return Model(std::make_shared<const State>(bytes, ExternalData(path), path, settings));
}

Model Model::from_bytes(const SharedBytes& bytes, const std::string& origin,
                        const graph::Settings& settings,
                        const std::map<std::string, SharedBytes>& files,
                        const Selection& selection) {
  return Model(
      std::make_shared<const State>(bytes, ExternalData(files), origin, settings, selection));
}

const SharedBytes& Model::bytes() const {
  return state_->bytes;
}

const graph::Settings& Model::settings() const {
  return state_->contents->settings;
}

const std::map<std::string, SharedBytes>& Model::files() const {
  return state_->external.files();
}

const Selection& Model::selection() const {
  return state_->selection;
}

const std::vector<std::pair<std::string, sym::Expr>>& Model::sizes() const {
  return state_->signature.sizes;
}

const graph::Graph& Model::signature() const {
  return state_->signature.ports;
}

const Metadata& Model::metadata() const {
  return state_->metadata;
}

std::size_t Model::operation_count() const {
  return std::ranges::count_if(state_->contents->graph.nodes,
                               [](const NodeProto& node) { return node.op != "Constant"; });
}

std::optional<graph::Graph> Model::import(const graph::Sample* sample, bool is_decoding) const {
  Importer importer({.contents = state_->contents, .is_decoding = is_decoding}, sample);
  try {
    return importer.import(state_->signature);
  } catch (const NeedsSample&) {
    return std::nullopt;
  } catch (const Error& error) {
    // After a guess, the fault may be the guess's.
    if (sample == nullptr && error.kind() == ErrorKind::invalid_argument &&
        !importer.builder().conditions().guards().empty()) {
      return std::nullopt;
    }
    throw;
  }
}

}  // namespace braze::onnx
