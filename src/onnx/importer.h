// Walks a model's graph, and has each node's operator add its primitives to a builder.
//
// Operators decide questions about sizes under guards, which a call checks when it starts. Where
// the size comes from data, that is too early. The rest of the graph then becomes a region, to
// which that size is given, and whose guards are checked when the call gets there.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/builder.h"
#include "onnx/contents.h"
#include "onnx/known_values.h"
#include "onnx/signature.h"

namespace braze::onnx {

/// The initializers of a graph, and of those around it.
struct Weights {
  std::unordered_map<std::string_view, const TensorProto*> own;
  std::shared_ptr<const Weights> outer;
};

class Importer {
 public:
  /// What the importer of a region takes over from the one around it.
  struct Place {
    std::shared_ptr<const Contents> contents;
    std::shared_ptr<const Weights> weights = nullptr;
    /// How many regions it is in.
    int depth = 0;
    /// Whether it is for some calls only, so that a fault that it finds may be no call's.
    bool is_guess = false;
    /// As for Model::import.
    bool is_decoding = false;
  };

  /// The sample, if there is one, must outlive this.
  Importer(Place place, const graph::Sample* sample);

  /// The whole model. Call it once.
  graph::Graph import(const Signature& signature);

  /// Gives the `outputs` of a graph, which sees the names around it. They may be open.
  std::vector<graph::Value> import_graph(const GraphProto& graph, const Names& outputs);
  /// The same for a graph that is a formula within one node, and so cannot have a region as its
  /// rest.
  std::vector<graph::Value> import_formula(const GraphProto& graph,
                                           const std::vector<graph::Value>& arguments);

  /// Null if it is a weight, or nothing.
  const graph::Value* find_value(const std::string& name) const;
  /// Null unless it is an initializer.
  const TensorProto* find_weight(const std::string& name) const { return find(name).second; }
  /// Throws graph::LateGuard for a value that is open, whose shape only a region can learn.
  graph::Value lookup(const std::string& name);
  void define(const std::string& name, graph::Value value);
  graph::Value constant(const TensorProto& tensor);

  /// The same as lookup, but if the tensor is small and its elements come from data, they are read
  /// into new symbols, and so are known from here on.
  graph::Value lookup_sizes(const std::string& name);

  /// Of a region that starts here.
  Place inner_place() const;
  bool is_decoding() const { return place_.is_decoding; }
  const Contents& contents() const { return *place_.contents; }
  graph::Builder& builder() { return builder_; }
  KnownValues& known() { return known_; }
  SymbolNames& symbols() { return symbols_; }

 private:
  struct Scope {
    std::unordered_map<std::string, graph::Value> values;
    std::shared_ptr<const Weights> weights;
  };

  void open_scope(const GraphProto& graph);
  /// Sets either, or neither if nothing has the name.
  std::pair<const graph::Value*, const TensorProto*> find(const std::string& name) const;

  std::vector<graph::Value> import_nodes(const GraphProto& graph, std::size_t first,
                                         const Names& outputs);
  void import_node(const NodeProto& node);
  /// Defines those of the outputs that the nodes from `first` on give, by a region.
  void import_rest(const GraphProto& graph, std::size_t first, const Names& outputs);
  Names names_read_from(const GraphProto& graph, std::size_t first) const;

  const Place place_;
  graph::Builder builder_;
  KnownValues known_;
  SymbolNames symbols_;
  std::vector<Scope> scopes_;
  /// An initializer becomes a value when it is first used.
  std::unordered_map<const TensorProto*, graph::Value> weights_;
  std::size_t imported_ = 0;
};

/// Of its outputs.
Names output_names(const GraphProto& graph);

}  // namespace braze::onnx
