// Tensor programs built in code, over sizes that are known only at each call.
//
//   braze::Graph g;
//   auto m = g.dim("m"), n = g.dim("n", {.max = 65536});
//   auto x = g.input("x", braze::bf16, {m, n});
//   g.output("y", x * rsqrt(mean(x * x, -1, braze::keep_dims) + 1e-6));
//
// Functions broadcast and count axes as NumPy's do, but never change a tensor's type: a number
// takes the type of the tensor beside it, and two tensors must agree. One thread at a time may add
// to a graph.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "braze/dtype.h"
#include "braze/error.h"

namespace braze {

/// A size: a number, a symbol from Graph::dim, or arithmetic on those. Division rounds down.
class Dim {
 public:
  template <std::integral Integer>
  Dim(Integer value) : constant_(static_cast<std::int64_t>(value)) {}

  /// Its value, if that is the same in every call.
  std::optional<std::int64_t> constant() const;

 private:
  friend struct GraphAccess;
  struct Symbolic;

  std::shared_ptr<const Symbolic> symbolic_;
  std::int64_t constant_;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
Dim operator/(const Dim& a, const Dim& b);
Dim operator%(const Dim& a, const Dim& b);
std::string to_string(const Dim& dim);

/// What every call promises about a size. The compiler uses it, and a call that breaks it fails.
struct DimRange {
  std::int64_t min = 0;
  std::int64_t max = INT64_MAX;
  std::int64_t multiple_of = 1;
};

class Operand;
class Value;

/// Copies of a Graph are the same graph.
class Graph {
 public:
  Graph();

  /// Reads the text form. `origin` is what errors call the text.
  static Graph from_text(const std::string& text, const std::string& origin = "graph");
  std::string to_text() const;

  /// A new size, which some input must have as one of its own.
  Dim dim(const std::string& name, const DimRange& range = {});

  Value input(const std::string& name, DType dtype, const std::vector<Dim>& shape);
  void output(const std::string& name, const Value& value);

  /// Copies dense row-major elements.
  Value constant(DType dtype, const std::vector<std::int64_t>& shape,
                 std::span<const std::byte> data);
  /// Every element is `value`.
  Value full(DType dtype, const std::vector<Dim>& shape, const Operand& value);
  /// 0, 1, ..., count - 1.
  Value arange(const Dim& count, DType dtype = i64);

  /// What profiles and errors call the operations that are added from here on, such as a line of
  /// the source that they come from.
  void set_provenance(const std::string& name);

 private:
  friend struct GraphAccess;
  struct State;
  explicit Graph(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

/// A tensor in a graph, which it keeps alive.
class Value {
 public:
  DType dtype() const;
  int rank() const;
  std::vector<Dim> shape() const;
  Dim size(int axis) const;

 private:
  friend struct GraphAccess;
  Value(const Graph& graph, std::int32_t node) : graph_(graph), node_(node) {}

  Graph graph_;
  std::int32_t node_;
};

/// A tensor, or a number or size that stands for a tensor of rank 0.
class Operand {
 public:
  Operand(const Value& value) : value_(value) {}
  Operand(const Dim& size) : value_(size) {}
  template <std::floating_point Float>
  Operand(Float number) : value_(static_cast<double>(number)) {}
  template <std::signed_integral Integer>
  Operand(Integer number) : value_(std::in_place_type<std::int64_t>, number) {}
  template <std::unsigned_integral Integer>
  Operand(Integer number) : value_(std::in_place_type<std::uint64_t>, number) {}

 private:
  friend struct GraphAccess;

  std::variant<Value, Dim, double, std::int64_t, std::uint64_t> value_;
};

/// One axis or several. With no argument, all of them.
class Axes {
 public:
  Axes() = default;
  Axes(int axis) : axes_(std::vector<int>{axis}) {}
  Axes(std::initializer_list<int> axes) : axes_(axes) {}
  Axes(const std::vector<int>& axes) : axes_(axes) {}

 private:
  friend class OpArgument;

  std::optional<std::vector<int>> axes_;
};

/// Whether reduced axes stay, with size 1.
enum class KeepDims : bool { no, yes };
inline constexpr KeepDims keep_dims = KeepDims::yes;

/// An argument of call_op: a tensor, a size, a number, a flag, an element type, a word, a list of
/// those, or none.
class OpArgument {
 public:
  template <std::convertible_to<Operand> T>
  OpArgument(const T& operand) : value_(std::in_place_type<Operand>, operand) {}
  OpArgument(KeepDims keep) : OpArgument(keep == keep_dims) {}
  OpArgument(DType dtype) : value_(dtype) {}
  OpArgument(std::string word) : value_(std::move(word)) {}
  OpArgument(const char* word) : value_(std::string(word)) {}
  OpArgument(std::initializer_list<OpArgument> items) : value_(std::in_place_type<List>, items) {}
  template <typename T>
  OpArgument(const std::vector<T>& items)
      : value_(std::in_place_type<List>, items.begin(), items.end()) {}
  OpArgument(std::nullopt_t /*none*/) {}
  OpArgument(const Axes& axes) : OpArgument(axes.axes_ ? OpArgument(*axes.axes_) : std::nullopt) {}

 private:
  friend struct GraphAccess;
  using List = std::vector<OpArgument>;

  std::variant<std::monostate, Operand, DType, std::string, List> value_;
};

/// Calls any function that docs/graphs.md lists, those below among them. The first arguments go by
/// position, and any others by name: `call_op("logsumexp", {x, {0, 1}}, {{"keep_dims", true}})`.
Value call_op(const std::string& name, const std::vector<OpArgument>& arguments,
              const std::map<std::string, OpArgument>& named = {});

// Element by element. `/` is for floats; `%` has the divisor's sign; `&`, `|`, `^` and `~` are
// logical on bool.
Value operator-(const Value& x);
Value operator~(const Value& x);
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator%(const Operand& a, const Operand& b);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
Value operator<<(const Operand& a, const Operand& b);
Value operator>>(const Operand& a, const Operand& b);
Value operator==(const Operand& a, const Operand& b);
Value operator!=(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);

Value cast(const Value& x, DType dtype);
Value abs(const Value& x);
Value floor(const Value& x);
Value ceil(const Value& x);
Value trunc(const Value& x);
/// Halves go to even.
Value round(const Value& x);
Value sqrt(const Value& x);
Value rsqrt(const Value& x);
Value exp(const Value& x);
Value exp2(const Value& x);
Value expm1(const Value& x);
Value log(const Value& x);
Value log2(const Value& x);
Value log10(const Value& x);
Value log1p(const Value& x);
Value sin(const Value& x);
Value cos(const Value& x);
Value tanh(const Value& x);
Value erf(const Value& x);
Value sigmoid(const Value& x);
Value relu(const Value& x);
Value silu(const Value& x);
Value gelu(const Value& x);
/// GELU's approximation by tanh.
Value gelu_tanh(const Value& x);

/// A power of an integer wraps, and a negative one is 0, except of 1 and -1.
Value pow(const Operand& a, const Operand& b);
Value atan2(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);
Value minimum(const Operand& a, const Operand& b);
/// Of integers, division by zero gives 0.
Value floor_divide(const Operand& a, const Operand& b);
Value trunc_divide(const Operand& a, const Operand& b);
/// The remainder with the dividend's sign.
Value fmod(const Operand& a, const Operand& b);
Value where(const Value& condition, const Operand& a, const Operand& b);
Value clip(const Value& x, const Operand& low, const Operand& high);

/// One size may be -1, for whatever is left.
Value reshape(const Value& x, const std::vector<Dim>& shape);
Value transpose(const Value& x, const std::vector<int>& permutation);
Value broadcast_to(const Value& x, const std::vector<Dim>& shape);
Value expand_dims(const Value& x, int axis);
Value squeeze(const Value& x, int axis);
/// Python's x[start:stop:step] along one axis.
Value slice(const Value& x, int axis, const Dim& start, const Dim& stop, std::int64_t step = 1);
/// `count` elements along one axis, which must all exist.
Value narrow(const Value& x, int axis, const Dim& start, const Dim& count, std::int64_t step = 1);
Value concatenate(const std::vector<Value>& parts, int axis = 0);
Value pad(const Value& x, int axis, const Dim& before, const Dim& after, const Operand& value = 0);

// An index outside [0, size) fails the run.
Value take(const Value& x, const Value& indices, int axis = 0);
/// Off the axis, x and the indices broadcast.
Value take_along_axis(const Value& x, const Value& indices, int axis);

enum class Combine : std::uint8_t { replace, add, multiply, maximum, minimum };
/// x, with each update at its own place, except that along the axis its index says where. Indices
/// and updates broadcast together. Of several that replace one element, any may stay.
Value scatter(const Value& x, const Value& indices, const Value& updates, int axis,
              Combine combine = Combine::replace);

Value sum(const Value& x, const Axes& axes = {}, KeepDims keep = KeepDims::no);
Value prod(const Value& x, const Axes& axes = {}, KeepDims keep = KeepDims::no);
Value max(const Value& x, const Axes& axes = {}, KeepDims keep = KeepDims::no);
Value min(const Value& x, const Axes& axes = {}, KeepDims keep = KeepDims::no);
Value mean(const Value& x, const Axes& axes = {}, KeepDims keep = KeepDims::no);
/// The mean of squared distances from the mean.
Value var(const Value& x, const Axes& axes = {}, KeepDims keep = KeepDims::no);
/// The first such index, as i64. A NaN wins.
Value argmax(const Value& x, int axis, KeepDims keep = KeepDims::no);
Value argmin(const Value& x, int axis, KeepDims keep = KeepDims::no);

Value cumsum(const Value& x, int axis);
Value cumprod(const Value& x, int axis);

Value softmax(const Value& x, int axis = -1);
Value log_softmax(const Value& x, int axis = -1);
/// (x - mean) / sqrt(var + epsilon), with no scale or bias.
Value layer_norm(const Value& x, const Axes& axes = -1, double epsilon = 1e-5);
Value matmul(const Value& a, const Value& b);

}  // namespace braze
