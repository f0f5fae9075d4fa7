// Writes kernel IR, one statement after another.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "loops/ir.h"

namespace braze::loops {

class KernelBuilder {
 public:
  /// `kernel` has its name, global buffers, sizes and launch. It may have a body.
  explicit KernelBuilder(Kernel kernel);

  const Kernel& kernel() const { return kernel_; }
  Kernel finish() && { return std::move(kernel_); }

  /// For a pass: it takes the body, and appends what it makes of each statement.
  Block take_body() { return std::exchange(kernel_.body, {}); }
  void append(Statement statement) { kernel_.body.push_back(std::move(statement)); }
  /// What `body` writes, as a block of its own.
  Block nested(const std::function<void()>& body);

  Value literal(Scalar value, int lanes = 1);
  Value index(const Expr& index, DType type, int lanes = 1, std::int64_t step = 0);
  /// Scalar operands are widened to the lanes of the others.
  Value apply(ScalarOp op, std::vector<Value> operands, bool is_approximate = false);
  /// A step of a reduction. Unlike `apply`, it contracts a sum with the multiplication that gave
  /// `term` into an FMA.
  Value accumulate(ScalarOp op, Value total, Value term);
  Value cast(Value value, DType type);
  Value bitcast(Value value, DType type);
  Value pack(std::vector<Value> lanes);
  /// Broadcasts a scalar to every lane, and gives a vector as it is.
  Value widen(Value value, int lanes);
  /// A scalar stands for all of its lanes.
  Value lane(Value value, int lane);
  Value permute(Value first, Value second, std::vector<int> lanes);
  /// `count` lanes from `first` on.
  Value slice(Value value, int first, int count);
  /// Reduces a vector across its lanes, with FMAs as in `accumulate`.
  Value fold(ScalarOp op, Value value);
  Value decode(Value codes, Value zero, Value scale, const Expr& byte);
  Value dot(Value sums, Value a, Value b) { return let(sums.type, Dot{sums, a, b}); }
  Value shuffle(Value value, int mask);
  Value vote(Value value);
  Value peer(Value value, const Expr& block, int threads = 0);

  Value load(Access access, int lanes = 1);
  void store(Access access, Value value);
  void add_atomically(Access access, Value value);
  void prefetch(BufferId buffer, const Expr& index);
  /// A symbol for the index, which keeps the expressions that use it small.
  Expr name(const Expr& index) { return name(index, index.bounds()); }
  /// The same, with a promise that it lies in the range.
  Expr name(const Expr& index, sym::Interval range);
  /// The value as an index if it lies in [0, limit), and otherwise -1.
  Expr checked(Value value, const Expr& limit);

  BufferId allocate(const std::string& name, Space space, DType type, const Expr& extent);
  void resize(BufferId buffer, const Expr& extent) { kernel_.buffers[buffer].extent = extent; }
  void barrier(int threads = 0);

  BufferId allocate_tile(const std::string& name, DType type, const TileLayout& layout);
  BufferId allocate_fragments(const std::string& name, DType type, const FragmentLayout& layout);
  /// `run` gives the `lanes` elements from a row and a column on.
  void copy_tile(BufferId tile, bool down, int lanes,
                 const std::function<Value(const Expr&, const Expr&)>& run);
  void load_tile(BufferId tile, View view, std::vector<Expr> start) {
    append({TileLoad{tile, std::move(view), std::move(start)}});
  }
  void multiply(BufferId sums, BufferId a, BufferId b);
  void pipeline(const Expr& steps, int stages, const std::function<void(const Expr&)>& load,
                const std::function<void(const Expr&)>& compute);

  void loop(const Expr& begin, const Expr& end, const Expr& step,
            const std::function<void(const Expr&)>& body, int unroll = 1);
  void when(const Expr& condition, const std::function<void()>& body);
  void branch(const Expr& condition, const std::function<void()>& then,
              const std::function<void()>& otherwise);

 private:
  Value let(Type type, Definition definition);
  Expr new_symbol(const char* stem, sym::Interval range, std::int64_t divisor = 1);

  /// Its body is the block that is being written.
  Kernel kernel_;
  int values_ = 0;
  int symbols_ = 0;
  /// Of the symbols that the kernel came with.
  std::unordered_set<std::string> taken_names_;
  /// The operands of each multiplication of floats, by the id of its value.
  std::unordered_map<int, std::vector<Value>> operands_;
};

}  // namespace braze::loops
