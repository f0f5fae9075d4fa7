#include "model/source.h"

#include <algorithm>

#include "base/error.h"
#include "base/error_context.h"
#include "graph/ops/custom.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"
#include "graph/symbols.h"
#include "graph/text/text.h"
#include "onnx/model.h"

namespace braze::model {
namespace {

/// The rest of such a section's name is the file's, as the model gives it.
constexpr std::string_view external_prefix = "onnx-data:";

class GraphSource final : public Source {
 public:
  explicit GraphSource(graph::Graph graph) : graph_(std::move(graph)) {}

  const graph::Graph& signature() const override { return graph_; }
  std::vector<plan::Port> declared_outputs() const override { return {}; }
  std::optional<graph::Graph> graph_for(const graph::Sample*) const override { return graph_; }

  std::vector<std::pair<std::string, sym::Expr>> sizes() const override {
    graph::Symbols symbols;
    for (const graph::InputPort& port : graph_.inputs) {
      symbols.add(port.shape);
      symbols.add(port.values);
    }
    std::vector<std::pair<std::string, sym::Expr>> sizes;
    for (const sym::Expr& symbol : symbols.in_order()) {
      sizes.emplace_back(symbol.name(), symbol);
    }
    return sizes;
  }

  std::size_t operation_count() const override {
    return std::ranges::count_if(graph_.nodes, [](const graph::Node& node) {
      return node.as<graph::Input>() == nullptr && node.as<graph::Constant>() == nullptr;
    });
  }

  plan::Sections sections() const override {
    std::vector<SharedBytes> weights;
    plan::Sections sections = {{"graph", SharedBytes::own(to_text(graph_, weights))}};
    for (const SharedBytes& data : weights) {
      sections.push_back({"weights", data});
    }
    return sections;
  }

 private:
  graph::Graph graph_;
};

class OnnxSource final : public Source {
 public:
  explicit OnnxSource(onnx::Model model) : model_(std::move(model)) {}

  const graph::Graph& signature() const override { return model_.signature(); }
  std::vector<std::pair<std::string, sym::Expr>> sizes() const override { return model_.sizes(); }
  std::size_t operation_count() const override { return model_.operation_count(); }

  const Metadata* metadata() const override { return &model_.metadata(); }

  std::vector<plan::Port> declared_outputs() const override {
    std::vector<plan::Port> outputs;
    for (const auto& [name, type, shape] : model_.metadata().outputs) {
      outputs.push_back({name, type, shape});
    }
    return outputs;
  }

  std::optional<graph::Graph> graph_for(const graph::Sample* sample) const override {
    return model_.import(sample);
  }

  std::optional<graph::Graph> decoder_graph_for(const graph::Sample* sample) const override {
    return model_.import(sample, /*is_decoding=*/true);
  }

  plan::Sections sections() const override {
    plan::Sections sections = {{"onnx", model_.bytes()}};
    for (const auto& [location, data] : model_.files()) {
      sections.push_back({std::string(external_prefix) + location, data});
    }
    for (const graph::CustomPointer& operation : model_.settings().operations) {
      sections.push_back({"operation", SharedBytes::own(operation->text)});
    }
    for (const std::string& name : model_.selection().outputs) {
      sections.push_back({"output", SharedBytes::own(name)});
    }
    for (const std::string& name : model_.selection().overrides) {
      sections.push_back({"override", SharedBytes::own(name)});
    }
    for (const auto& [name, size] : model_.settings().ranges) {
      sections.push_back(
          {"dim", SharedBytes::own(format("{} {} {} {}", braze::quoted(name), size.bounds().lower,
                                          size.bounds().upper, size.divisor()))});
    }
    return sections;
  }

 private:
  onnx::Model model_;
};

class NarrowedSource final : public RewrittenSource {
 public:
  NarrowedSource(const std::shared_ptr<const Source>& inner, DType type)
      : RewrittenSource(
            inner, [type](graph::Graph graph) { return narrow_matmuls(std::move(graph), type); }),
        type_(type) {
    if (!is_half(type)) {
      fail_argument("the precision is f16 or bf16, not {}", type);
    }
  }

  plan::Sections sections() const override {
    plan::Sections sections = RewrittenSource::sections();
    sections.push_back({"precision", SharedBytes::own(std::string(to_string(type_)))});
    return sections;
  }

  std::optional<DType> precision() const override { return type_; }

 private:
  DType type_;
};

graph::Graph with_outputs(graph::Graph graph, const std::vector<std::string>& names) {
  for (graph::InputPort& input : graph.inputs) {
    if (input.updated_by) {
      const std::string& state = graph.outputs[*input.updated_by].name;
      input.updated_by = std::ranges::find(names, state) - names.begin();
      if (input.updated_by == names.size()) {
        fail_argument("output '{}' is state, and cannot be left out", state);
      }
    }
  }

  std::vector<graph::OutputPort> outputs;
  for (const std::string& name : names) {
    outputs.push_back(*std::ranges::find(graph.outputs, name, &graph::OutputPort::name));
  }
  graph.outputs = std::move(outputs);
  return remove_dead_code(std::move(graph));
}

/// What the caller says now prevails over what the bundle holds.
std::shared_ptr<const Source> carried(const plan::Sections& sections,
                                      const std::string& bundle_name, graph::Settings settings,
                                      Selection selection = {}) {
  const bool keeps_outputs = selection.outputs.empty();
  std::map<std::string, SharedBytes> files;
  for (const auto& [name, data] : sections) {
    if (name.starts_with(external_prefix)) {
      files[name.substr(external_prefix.size())] = data;
    } else if (name == "weights") {
      settings.weights.push_back(data);
    } else if (name == "output" && keeps_outputs) {
      selection.outputs.emplace_back(data.bytes);
    } else if (name == "override") {
      selection.overrides.emplace_back(data.bytes);
    } else if (name == "operation") {
      Lexer lexer(data.bytes, bundle_name);
      settings.operations.push_back(graph::parse_custom(lexer));
    } else if (name == "dim") {
      Lexer lexer(data.bytes, bundle_name);
      const std::string size = lexer.name();
      const sym::Interval range{lexer.integer(), lexer.integer()};
      settings.ranges.emplace(size, graph::checked_symbol(size, range, lexer.integer()));
    }
  }

  if (const SharedBytes* text = find_section(sections, "graph")) {
    graph::Graph graph = graph::parse_graph(text->bytes, bundle_name, settings);
    return source_of(keeps_outputs ? std::move(graph)
                                   : with_outputs(std::move(graph), selection.outputs));
  }
  if (const SharedBytes* model = find_section(sections, "onnx")) {
    return std::make_shared<OnnxSource>(
        onnx::Model::from_bytes(*model, bundle_name, settings, files, selection));
  }
  fail_argument("cannot load '{}': the bundle holds no graph", bundle_name);
}

/// No ONNX file starts with a comment or with the word "braze".
bool is_graph_text(std::string_view bytes) {
  bytes.remove_prefix(std::min(bytes.find_first_not_of("\xEF\xBB\xBF \t\r\n"), bytes.size()));
  return bytes.starts_with('#') || bytes.starts_with("braze");
}

Opened open(const SharedBytes& data, const std::string& name, bool is_file,
            const OpenOptions& options) {
  const graph::Settings& settings = options.settings;
  Opened opened{name, nullptr};
  opened.is_altered = !settings.ranges.empty() || !settings.operations.empty() || options.precision;
  if (name.ends_with(".brz") || plan::is_bundle(data.bytes)) {
    opened.sections =
        with_context(format("cannot load '{}': ", name), [&] { return plan::read_bundle(data); });
    opened.source = carried(opened.sections, name, settings);
  } else if ((is_file && name.ends_with(".braze")) || is_graph_text(data.bytes)) {
    opened.source = source_of(graph::parse_graph(data.bytes, name, settings));
  } else {
    opened.source = std::make_shared<OnnxSource>(
        is_file ? onnx::Model::from_file(data, name, settings)
                : onnx::Model::from_bytes(data, name, settings, options.external_data));
  }

  const SharedBytes* carried_type = find_section(opened.sections, "precision");
  if (const auto type = options.precision || carried_type == nullptr
                            ? options.precision
                            : parse_dtype(carried_type->bytes)) {
    opened.source = std::make_shared<NarrowedSource>(opened.source, *type);
  }

  check_size_names(*opened.source, settings.ranges, "'" + name + "'");
  return opened;
}

}  // namespace

std::shared_ptr<const Source> source_of(graph::Graph graph) {
  return std::make_shared<GraphSource>(std::move(graph));
}

std::shared_ptr<const Source> source_of(onnx::Model model) {
  return std::make_shared<OnnxSource>(std::move(model));
}

std::shared_ptr<const Source> select(const Source& source, const Selection& selection) {
  const auto selected = carried(source.sections(), "the selection", {}, selection);
  const std::optional<DType> type = source.precision();
  return type ? std::make_shared<NarrowedSource>(selected, *type) : selected;
}

void check_size_names(const Source& source, const Ranges& ranges, const std::string& owner) {
  const auto sizes = ranges.empty() ? decltype(source.sizes())() : source.sizes();
  const std::map<std::string, sym::Expr> known(sizes.begin(), sizes.end());
  for (const auto& [size, range] : ranges) {
    if (!known.contains(size)) {
      fail(ErrorKind::not_found, "{} has no size named '{}'; it has {}", owner, size,
           known.empty() ? "none"
                         : join(known, ", ", [](const auto& entry) { return entry.first; }));
    }
  }
}

Opened open_file(const std::string& path, const OpenOptions& options) {
  return open(map_file(path), path, true, options);
}

Opened open_memory(std::string bytes, const OpenOptions& options) {
  return open(SharedBytes::own(std::move(bytes)), "memory", false, options);
}

}  // namespace braze::model
