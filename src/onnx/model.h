// ONNX models as graphs.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "braze/ports.h"
#include "graph/text/text.h"

namespace braze::onnx {

/// A mapped and parsed file. Copies share it, as do the graphs' weights; any thread may import.
class Model {
 public:
  /// Names the cause if the file is no model, and lists every operator that is not supported.
  /// `bytes` are the contents of `path`, beside which its external data lies.
  static Model from_file(const SharedBytes& bytes, const std::string& path,
                         const graph::Settings& settings = {});
  /// `origin` is what errors call the bytes. `files` are its external data, by location.
  static Model from_bytes(const SharedBytes& bytes, const std::string& origin,
                          const graph::Settings& settings = {},
                          const std::map<std::string, SharedBytes>& files = {},
                          const Selection& selection = {});

  /// What from_bytes would make it from again.
  const SharedBytes& bytes() const;
  const graph::Settings& settings() const;
  const std::map<std::string, SharedBytes>& files() const;
  const Selection& selection() const;

  /// A graph with every import's input ports and nothing else. Each dynamic size is its own symbol.
  const graph::Graph& signature() const;
  /// Each dynamic size, under the name that Settings::ranges knows it by.
  const std::vector<std::pair<std::string, sym::Expr>>& sizes() const;
  /// With the ports that are selected.
  const Metadata& metadata() const;
  /// The nodes of the file's main graph, constants aside.
  std::size_t operation_count() const;

  /// A graph whose guards hold for the sample, specialised unless it has control flow. With no
  /// sample it takes the likely answers, and gives nothing if it cannot go on without a call's
  /// values. For a sample that is an illegal call it throws that call's error.
  ///
  /// In a decoding nobody sees the presents, so they take a form of graph/passes/kv_cache.h.
  std::optional<graph::Graph> import(const graph::Sample* sample, bool is_decoding = false) const;

 private:
  struct State;
  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace braze::onnx
