#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braze/device.h"
#include "braze/graph.h"
#include "braze/operation.h"
#include "braze/options.h"
#include "braze/ports.h"
#include "braze/tensor.h"

namespace braze {

/// Tensors by name.
using Tensors = std::map<std::string, Tensor>;

/// What a caller who manages streams and memory can say about one call.
struct CallOptions {
  /// Where the work is queued. By default, the stream of the first input that is on the device.
  std::optional<Stream> stream = std::nullopt;
  /// None, or an entry for each output: a dense tensor to write into, or nothing for a new one.
  std::span<const std::optional<Tensor>> outputs = {};
  /// Makes the new outputs and the call's one workspace: dense, aligned to 16 bytes, and for use on
  /// the call's stream.
  std::function<Tensor(DType, const Extents&)> allocate = nullptr;
  /// For a caller who never waits for the results on a GPU: an index out of range fails the first
  /// such call on the device, of any program, after the kernel has run.
  bool fails_late = false;
  /// Whether an output may cover part of an input, which then costs a temporary and a copy.
  bool allows_overlap = false;
};

/// What may be said of a model from outside its file.
struct LoadOptions {
  /// By the name of a size: what every call promises about it.
  std::map<std::string, DimRange> dims = {};
  /// Of those that share a name, the first that takes a node's types and ranks serves it.
  std::vector<Operation> operations = {};
  /// f16 or bf16: the type in which the model's f32 matmuls and convolutions take their operands
  /// and store their results. All else stays f32, inputs and outputs included.
  std::optional<DType> precision = std::nullopt;
};

/// Told, on the calling thread, how many of a bundle's variants are done. It may throw to stop.
using Progress = std::function<void(std::size_t done, std::size_t total)>;

struct BundleSummary {
  std::size_t plans = 0;
  /// The kernels that it holds as machine code.
  std::size_t binaries = 0;
  std::uint64_t bytes = 0;
  /// The model's regions, or the model as one, for which no plan can be made before a call gives
  /// its values. They need a compiler.
  std::size_t unplanned = 0;
};

/// How a token is chosen from logits.
struct Sampling {
  /// With 0, the likeliest is taken, and the other settings do not matter.
  float temperature = 0;
  /// Only so many of the likeliest may be drawn. 0 is no limit.
  std::int64_t top_k = 0;
  /// And of those, only the fewest whose share of their probability is at least this.
  float top_p = 1;
  /// The random numbers follow from this, the row and the KV cache's length.
  std::uint64_t seed = 0;
};

struct GenerationOptions {
  std::int64_t max_tokens = std::numeric_limits<std::int64_t>::max();
  /// A row ends with any of these, and repeats it until all rows have ended.
  std::vector<std::int64_t> stop_tokens = {};
  Sampling sampling = {};
};

/// The tokens that follow a prompt. The device chooses each and goes on with the next step while
/// the caller looks at it. Its decoding then holds all but the last token that was given out.
class Generation {
 public:
  /// A token for each row, or nothing at the end. Throws if the KV cache is full, or if the
  /// decoding has been run or truncated since the last token.
  std::optional<std::vector<std::int64_t>> next();

  struct State;
  explicit Generation(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

/// One request to a model that gives `present = Concat(past, new)`, as decoders do with their keys
/// and values. It holds the KV cache: one tensor for each such pair, to which runs append in place.
/// One thread may use it at a time, and copies are the same request.
class Decoding {
 public:
  /// Program::run, without the pasts among the inputs and the presents among the outputs. A run
  /// that fails appends nothing. If that shows only when a result is read, as an index out of range
  /// does on a GPU, it is taken back then, with the runs queued after it, whose results fail too.
  ///
  /// With `last`, an output of [batch, new positions, width], such as the logits, is computed for
  /// no more than so many positions at the end.
  Tensors run(const Tensors& inputs, std::optional<std::int64_t> last = std::nullopt);

  /// Tokens [batch, 1] on the device, chosen from the last position of the model's logits.
  Tensor sample(const Tensor& logits, const Sampling& sampling = {});

  /// Runs the inputs as a prompt, and then each chosen token. Of the inputs that transformers'
  /// exports have, `attention_mask`, `position_ids` and `cache_position` are continued, and may be
  /// left out. Any other is given again at each step.
  Generation generate(const Tensors& inputs, const GenerationOptions& options = {});

  /// The KV cache's length, along the axis that grows.
  std::int64_t length() const;
  /// Forgets all beyond that length, which is no more than length().
  void truncate(std::int64_t length);

  struct State;
  explicit Decoding(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

/// A graph compiled for one device and for all shapes. Copies share one program, and any thread
/// may run it.
class Program {
 public:
  /// Returns every output, on the program's device. The work may still be under way: reading a
  /// result waits for it, and throws if the run failed.
  ///
  /// Inputs may have any strides; one that is on another device is copied. `outputs` may supply
  /// dense tensors to write into. One may be an input itself, but no other overlap is allowed.
  /// An input that the graph updates must be dense and on the device, and is its own output.
  /// Any of Metadata::overridable may be among the inputs.
  Tensors run(const Tensors& inputs, const Tensors& outputs = {}) const;
  /// As run, with the tensors in the order of inputs() and outputs(), which costs less.
  std::vector<Tensor> call(std::span<const Tensor> inputs, const CallOptions& options = {}) const;

  /// A request with an empty KV cache that can grow to `capacity`. Its other open sizes are
  /// `batch`.
  Decoding decoding(std::int64_t capacity, std::int64_t batch = 1) const;

  /// Runs on zeros at sizes throughout the ranges, so that later calls find their kernels compiled
  /// and their libraries' plans made. A size that is not named follows from the others, if the
  /// model forces that, or takes the range that it was declared with, which must then be bounded.
  /// Wherever data decides what runs, it compiles every variant. A decoder's decodings are covered
  /// too.
  void warm_up(const std::map<std::string, DimRange>& dims) const;

  /// The same model with other ports, which shares this one's weights and its threads. The latest
  /// few are remembered, so asking again costs little.
  Program select(const Selection& selection) const;

  /// On the CPU, its calls use at most so many threads. With 0, Options::threads decides.
  void set_threads(int count) const;
  int threads() const;

  Metadata metadata() const;
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  Device device() const;

  /// The operations of the graph as it was given, constants and inputs aside.
  std::size_t operation_count() const;
  /// The launches and library calls of the latest run, or before the first, of a typical one.
  std::size_t kernel_count() const;

  /// Writes a bundle: the graph, the weights, the plans that calls have needed or are likely to,
  /// and all their variants, which it compiles.
  BundleSummary save(const std::string& path, const Progress& progress = nullptr) const;

  struct State;
  explicit Program(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  friend struct ProgramAccess;
  std::shared_ptr<State> state_;
};

Program compile(const Graph& graph, const Device& device = Device::best());
/// With its own `variants`, `tune`, `replay`, `workspace_limit` and `seed`. The other options
/// remain those of the process.
Program compile(const Graph& graph, const Device& device, const Options& options);

/// Reads an ONNX model, a bundle, or graph text if the name ends in ".braze". A bundle holds
/// machine code: load only what you would run. The program keeps its own copy of the files.
Program load(const std::string& path, const Device& device = Device::best(),
             const LoadOptions& options = {});
/// The same for a file's contents. An ONNX model cannot have external data.
Program load_from_memory(std::string bytes, const Device& device = Device::best(),
                         const LoadOptions& options = {});

/// Writes a bundle of whatever `load` reads, for a target such as "sm_90", "gfx90a" or "aarch64".
/// It needs that target's compiler, but no device.
BundleSummary compile_bundle(const std::string& model, const std::string& target,
                             const std::string& path, const LoadOptions& options = {},
                             const Progress& progress = nullptr);

}  // namespace braze
