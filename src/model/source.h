// What a program is compiled from, and so what its bundle carries: a graph or an ONNX model.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "braze/ports.h"
#include "graph/text/text.h"
#include "plan/bundle.h"
#include "plan/signature.h"

namespace braze::onnx {
class Model;
}

namespace braze::model {

/// By the name of a size: a symbol with the range and the divisor that it keeps to.
using Ranges = std::map<std::string, sym::Expr>;

/// Any thread may use it.
class Source {
 public:
  virtual ~Source() = default;

  /// Has the inputs of every graph that graph_for gives.
  virtual const graph::Graph& signature() const = 0;
  /// The inputs' symbolic sizes, each under the name that Ranges know it by.
  virtual std::vector<std::pair<std::string, sym::Expr>> sizes() const = 0;
  /// For what no graph tells. Empty if it has no such declarations.
  virtual std::vector<plan::Port> declared_outputs() const = 0;
  virtual std::size_t operation_count() const = 0;
  /// Null if it is only a graph.
  virtual const Metadata* metadata() const { return nullptr; }

  /// The graph for calls like the sample, or with none, for the most likely call if there is one.
  virtual std::optional<graph::Graph> graph_for(const graph::Sample* sample) const = 0;

  /// The same, for a caller who never sees the presents of its KV caches.
  virtual std::optional<graph::Graph> decoder_graph_for(const graph::Sample* sample) const {
    return graph_for(sample);
  }

  virtual plan::Sections sections() const = 0;

  /// The type in which f32 matmuls are to be done. graph_for leaves those in regions as they are.
  virtual std::optional<DType> precision() const { return std::nullopt; }
};

/// Another source, with each of its graphs rewritten.
class RewrittenSource : public Source {
 public:
  using Rewrite = std::function<graph::Graph(graph::Graph)>;

  RewrittenSource(std::shared_ptr<const Source> inner, Rewrite rewrite)
      : inner_(std::move(inner)), rewrite_(std::move(rewrite)) {}

  const graph::Graph& signature() const override { return inner_->signature(); }
  std::vector<std::pair<std::string, sym::Expr>> sizes() const override { return inner_->sizes(); }
  std::vector<plan::Port> declared_outputs() const override { return inner_->declared_outputs(); }
  std::size_t operation_count() const override { return inner_->operation_count(); }
  const Metadata* metadata() const override { return inner_->metadata(); }
  plan::Sections sections() const override { return inner_->sections(); }
  std::optional<DType> precision() const override { return inner_->precision(); }

  std::optional<graph::Graph> graph_for(const graph::Sample* sample) const override {
    return rewritten(inner_->graph_for(sample));
  }

  std::optional<graph::Graph> decoder_graph_for(const graph::Sample* sample) const override {
    return rewritten(inner_->decoder_graph_for(sample));
  }

 private:
  std::optional<graph::Graph> rewritten(std::optional<graph::Graph> graph) const {
    return graph ? std::optional(rewrite_(std::move(*graph))) : std::nullopt;
  }

  std::shared_ptr<const Source> inner_;
  Rewrite rewrite_;
};

std::shared_ptr<const Source> source_of(graph::Graph graph);
std::shared_ptr<const Source> source_of(onnx::Model model);

/// The selection names only ports that the source has.
std::shared_ptr<const Source> select(const Source& source, const Selection& selection);

/// `owner` is what the error calls the source.
void check_size_names(const Source& source, const Ranges& ranges, const std::string& owner);

/// What is said of a model from outside its file.
struct OpenOptions {
  graph::Settings settings = {};
  std::optional<DType> precision = std::nullopt;
  /// By location, for an ONNX model in memory.
  std::map<std::string, SharedBytes> external_data = {};
};

/// A file's contents, or bytes from memory.
struct Opened {
  /// What errors call it.
  std::string name;
  std::shared_ptr<const Source> source;
  /// Empty unless it is a bundle.
  plan::Sections sections = {};
  /// Whether the options may have made it another model than the bundle's plans are for.
  bool is_altered = false;
};

Opened open_file(const std::string& path, const OpenOptions& options = {});
Opened open_memory(std::string bytes, const OpenOptions& options = {});

}  // namespace braze::model
