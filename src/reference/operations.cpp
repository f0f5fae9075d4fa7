// What each operation on tensors means.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "graph/attention.h"
#include "reference/definition.h"
#include "reference/reference.h"
#include "symbolic/tape.h"

namespace braze::reference {
namespace {

Sizes dense_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

/// Dense strides, but 0 along axes of size 1.
Sizes stretched_strides(const Sizes& shape) {
  Sizes strides = dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides[axis] = shape[axis] == 1 ? 0 : strides[axis];
  }
  return strides;
}

/// Calls visit(position, offset) for each index of the shape, in row-major order. The offset is
/// `start` plus the index times the strides.
template <typename Visit>
void for_each_offset(const Sizes& shape, const Sizes& strides, std::int64_t start, Visit visit) {
  Sizes index(shape.size());
  std::int64_t offset = start;
  const std::int64_t count = element_count(shape);
  for (std::int64_t position = 0; position < count; ++position) {
    visit(position, offset);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) {
        break;
      }
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

Element log_of_sum(Element log_a, Element log_b) {
  const double a = log_a.real();
  const double b = log_b.real();
  return Element::from_real(std::max(a, b) + std::log1p(std::exp(a == b ? 0 : -std::abs(a - b))));
}

/// Combines elements one by one.
class Total {
 public:
  Total(ScalarOp op, DType type, Element first)
      : op_(op), type_(type), is_float_sum_(op == ScalarOp::add && is_float(type)), total_(first) {}

  void take(Element element) {
    if (!is_float_sum_) {
      total_ = reference::apply(op_, type_, std::array{total_, element});
      return;
    }
    const double sum = total_.real() + element.real();
    const double taken = sum - total_.real();
    lost_ += (total_.real() - (sum - taken)) + (element.real() - taken);
    total_ = Element::from_real(sum);
  }

  void take_product(Element a, Element b) {
    take(is_float_sum_ ? Element::from_real(a.real() * b.real())
                       : reference::apply(ScalarOp::mul, type_, std::array{a, b}));
  }

  /// Compensation neither makes nor changes an infinity, and keeps the sign of a zero.
  Element value(Sums sums) const {
    if (sums == Sums::in_order || lost_ == 0 || !std::isfinite(total_.real() + lost_)) {
      return total_;
    }
    return Element::from_real(total_.real() + lost_);
  }

 private:
  ScalarOp op_;
  DType type_;
  bool is_float_sum_;
  Element total_;
  double lost_ = 0;
};

/// Visits one operation and fills `result`, which starts as zeros.
struct Interpreter {
  const graph::Node& node;
  std::span<const Array* const> operands;
  const graph::Sample& sizes;
  Sums sums;
  Array& result;

  const Array& operand(std::size_t i = 0) const { return *operands[i]; }

  void fill(Element value) const { result.elements.assign(result.elements.size(), value); }

  Element converted(std::int64_t value) const {
    return Element::from_scalar(Scalar::from_integer(result.type, value));
  }

  Total empty_sum() const { return {ScalarOp::add, result.type, Element()}; }

  /// Calls `feed` with a total that starts from each element of the result, and then replaces it.
  template <typename Feed>
  void accumulate(ScalarOp op, Feed feed) const {
    std::vector<Total> totals;
    totals.reserve(result.elements.size());
    for (const Element first : result.elements) {
      totals.emplace_back(op, result.type, first);
    }
    feed(totals);
    std::ranges::transform(totals, result.elements.begin(),
                           [&](const Total& total) { return total.value(sums); });
  }

  void copy_strided(const Sizes& strides, std::int64_t start = 0) const {
    for_each_offset(result.shape, strides, start, [&](std::int64_t to, std::int64_t from) {
      result.elements[to] = operand().elements.at(from);
    });
  }

  std::int64_t checked_index(std::int64_t position, int axis) const {
    const Element index = operand(1).elements[position];
    if (index.integer() < 0 || index.integer() >= operand().shape[axis]) {
      fail_argument("index {} is out of range for size {}", index.to_scalar(operand(1).type),
                    operand().shape[axis]);
    }
    return index.integer();
  }

  void operator()(const graph::Input&) const { fail_internal("an input has no operation to run"); }

  void operator()(const graph::Constant& constant) const {
    result = Array::from_bytes(result.type, result.shape, constant.data.bytes);
  }

  void operator()(const graph::Fill& uniform) const { fill(Element::from_scalar(uniform.value)); }

  void operator()(const graph::Size& size) const {
    fill(converted(sym::evaluate(size.value, sizes)));
  }

  void operator()(const graph::Iota& iota) const {
    Sizes strides(result.shape.size());
    strides[iota.axis] = 1;
    for_each_offset(result.shape, strides, 0, [&](std::int64_t to, std::int64_t index) {
      result.elements[to] = converted(index);
    });
  }

  void operator()(const graph::Pointwise& pointwise) const {
    const DType type = operands.back()->type;
    std::vector<Element> values(operands.size());
    for (std::size_t at = 0; at < result.elements.size(); ++at) {
      for (std::size_t i = 0; i < operands.size(); ++i) {
        values[i] = operand(i).elements.at(at);
      }
      result.elements[at] = !pointwise.rounds ? values[0]
                            : converts(pointwise.op)
                                ? convert(pointwise.op, values[0], type, result.type)
                                : reference::apply(pointwise.op, type, values);
    }
  }

  void operator()(const graph::Reshape&) const {
    if (operand().elements.size() != result.elements.size()) {
      fail_internal("a reshape of [{}] to [{}] was let through", join(operand().shape),
                    join(result.shape));
    }
    result.elements = operand().elements;
  }

  void operator()(const graph::Transpose& transpose) const {
    const Sizes before = dense_strides(operand().shape);
    Sizes strides;
    for (const int axis : transpose.permutation) {
      strides.push_back(before[axis]);
    }
    copy_strided(strides);
  }

  void operator()(const graph::Broadcast&) const {
    copy_strided(stretched_strides(operand().shape));
  }

  void operator()(const graph::Slice& slice) const {
    Sizes strides = dense_strides(operand().shape);
    std::int64_t start = 0;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      start += sym::evaluate(slice.starts[axis], sizes) * strides[axis];
      strides[axis] *= result.shape[axis] > 1 ? slice.steps[axis] : 0;
    }
    copy_strided(strides, start);
  }

  void operator()(const graph::Concat& concat) const {
    const Sizes strides = dense_strides(result.shape);
    std::int64_t start = 0;
    for (const Array* part : operands) {
      for_each_offset(part->shape, strides, start, [&](std::int64_t from, std::int64_t to) {
        result.elements.at(to) = part->elements[from];
      });
      start += part->shape[concat.axis] * strides[concat.axis];
    }
  }

  void operator()(const graph::Gather& gather) const {
    const std::int64_t inner = dense_strides(operand().shape)[gather.axis];
    const auto count = static_cast<std::int64_t>(operand(1).elements.size());
    for (std::int64_t to = 0; to < result.elements.size(); ++to) {
      const std::int64_t row = to / inner / count * operand().shape[gather.axis] +
                               checked_index(to / inner % count, gather.axis);
      result.elements[to] = operand().elements[row * inner + to % inner];
    }
  }

  void operator()(const graph::GatherElements& gather) const {
    Sizes strides = dense_strides(operand().shape);
    const std::int64_t stride = std::exchange(strides[gather.axis], 0);
    for_each_offset(result.shape, strides, 0, [&](std::int64_t to, std::int64_t from) {
      result.elements[to] = operand().elements.at(from + checked_index(to, gather.axis) * stride);
    });
  }

  void operator()(const graph::Reduce& reduce) const {
    fill(Element::from_scalar(identity_of(reduce.op, result.type)));
    accumulate(reduce.op, [&](std::vector<Total>& totals) {
      for_each_offset(
          operand().shape, stretched_strides(result.shape), 0,
          [&](std::int64_t from, std::int64_t to) { totals[to].take(operand().elements[from]); });
    });
  }

  void operator()(const graph::Scan& scan) const {
    const std::int64_t stride = dense_strides(result.shape)[scan.axis];
    result.elements = operand().elements;
    if (scan.is_logarithmic) {
      for (std::int64_t at = 0; at < result.elements.size(); ++at) {
        if (at / stride % result.shape[scan.axis] != 0) {
          result.elements[at] = log_of_sum(result.elements[at - stride], result.elements[at]);
        }
      }
      return;
    }
    accumulate(scan.op, [&](std::vector<Total>& totals) {
      for (std::int64_t at = 0; at < totals.size(); ++at) {
        if (at / stride % result.shape[scan.axis] != 0) {
          totals[at] = totals[at - stride];
          totals[at].take(operand().elements[at]);
        }
      }
    });
  }

  void operator()(const graph::Sort& sort) const {
    const DType type = operand().type;
    const auto holds = [&](ScalarOp op, Element a, Element b) {
      return reference::apply(op, type, std::array{a, b}).integer() != 0;
    };
    const auto is_less = [&](Element a, Element b) {
      return holds(ScalarOp::less, a, b) ||
             (holds(ScalarOp::equal, a, a) && holds(ScalarOp::not_equal, b, b));
    };

    const std::int64_t stride = dense_strides(result.shape)[sort.axis];
    const std::int64_t count = result.shape[sort.axis];
    std::vector<std::int64_t> order(operand().shape[sort.axis]);
    for (std::int64_t row = 0; row * count < result.elements.size(); ++row) {
      const auto offset = [&](std::int64_t length, std::int64_t position) {
        return (row / stride * length + position) * stride + row % stride;
      };
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(), [&](std::int64_t i, std::int64_t j) {
        const Element a = operand().elements[offset(std::ssize(order), i)];
        const Element b = operand().elements[offset(std::ssize(order), j)];
        return sort.descending ? is_less(b, a) : is_less(a, b);
      });
      for (std::int64_t place = 0; place < count; ++place) {
        result.elements[offset(count, place)] = Element::from_integer(order[place]);
      }
    }
  }

  void operator()(const graph::Suppress& suppress) const {
    const std::int64_t limit = sym::evaluate(suppress.limit, sizes);
    const std::int64_t count = result.shape.back();
    for (std::int64_t first = 0; first < result.elements.size(); first += count) {
      std::vector<std::int64_t> kept;
      for (std::int64_t j = 0; j < count && std::ssize(kept) < limit; ++j) {
        const auto conflicts = [&](std::int64_t i) {
          return operand().elements[(first + i) * count + j].integer() != 0;
        };
        if (std::ranges::none_of(kept, conflicts)) {
          kept.push_back(j);
          result.elements[first + j] = Element::from_integer(1);
        }
      }
    }
  }

  void operator()(const graph::Scatter& scatter) const {
    Sizes strides = dense_strides(result.shape);
    const std::int64_t stride = std::exchange(strides[scatter.axis], 0);
    const auto for_each_update = [&](auto visit) {
      for_each_offset(operand(1).shape, strides, 0, [&](std::int64_t from, std::int64_t to) {
        visit(to + checked_index(from, scatter.axis) * stride, operand(2).elements[from]);
      });
    };

    result.elements = operand().elements;
    if (!scatter.op) {
      for_each_update([&](std::int64_t to, Element update) { result.elements.at(to) = update; });
      return;
    }
    accumulate(*scatter.op, [&](std::vector<Total>& totals) {
      for_each_update([&](std::int64_t to, Element update) { totals.at(to).take(update); });
    });
  }

  void operator()(const graph::Custom&) const {
    fail(ErrorKind::unsupported, "the reference cannot run a hand-written kernel");
  }

  void operator()(const graph::ControlFlow&) const {
    fail_internal("control flow is being run as a single node");
  }

  void operator()(const graph::Result& picked) const {
    result = operand().results.at(picked.index);
  }

  void operator()(const graph::Dequantize& format) const {
    const std::int64_t width = result.shape[1];
    const std::int64_t blocks = operand(1).shape[1];
    for (std::int64_t to = 0; to < result.elements.size(); ++to) {
      const std::int64_t block = to / width * blocks + to % width / format.block;
      const std::int64_t bit = (block * format.block + to % width % format.block) * format.bits;
      const std::int64_t code =
          operand(0).elements[bit / 8].integer() >> bit % 8 & ((1 << format.bits) - 1);
      const double zero = operands.size() > 2
                              ? cast(operand(2).elements[block], operand(2).type, f64).real()
                              : format.default_zero();
      const double level =
          format.levels.empty() ? static_cast<double>(code) - zero : format.levels[code];
      result.elements[to] = Element::from_real(level * operand(1).elements[block].real());
    }
  }

  void operator()(const graph::Matmul& matmul) const {
    const std::size_t rank = result.shape.size();
    const std::int64_t rows = result.shape[rank - 2];
    const std::int64_t columns = result.shape[rank - 1];
    const std::int64_t depth = operand().shape[rank - (matmul.a_transposed ? 2 : 1)];

    for (std::int64_t to = 0; to < result.elements.size(); ++to) {
      const std::int64_t batch = to / columns / rows;
      const std::int64_t i = to / columns % rows;
      const std::int64_t j = to % columns;
      Total sum = empty_sum();
      for (std::int64_t k = 0; k < depth; ++k) {
        const std::int64_t a = matmul.a_transposed ? k * rows + i : i * depth + k;
        const std::int64_t b = matmul.b_transposed ? j * depth + k : k * columns + j;
        sum.take_product(operand(0).elements[batch * rows * depth + a],
                         operand(1).elements[batch * depth * columns + b]);
      }
      result.elements[to] = sum.value(sums);
    }
  }

  void operator()(const graph::Attention&) const {
    result.results = run_definition(graph::definition_of(node), operands, sizes,
                                    [&](const graph::Node& part, const auto& inputs, const auto&) {
                                      return run_node(part, inputs, sizes, sums);
                                    });
  }

  void operator()(const graph::Convolution& window) const {
    const Array& x = operand(0);
    const Array& weights = operand(1);
    const std::int64_t filters = result.shape.back();
    const std::int64_t group_filters = filters / window.groups;
    const std::int64_t group_channels = x.shape.back() / window.groups;
    const Sizes kernel(weights.shape.begin() + 1, weights.shape.end() - 1);
    const std::int64_t taps = element_count(kernel);

    for (std::int64_t to = 0; to < result.elements.size(); ++to) {
      const std::int64_t filter = to % filters;
      Total sum = empty_sum();
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const std::optional<std::int64_t> pixel = pixel_under(window, kernel, to / filters, tap);
        for (std::int64_t i = 0; i < group_channels && pixel; ++i) {
          const std::int64_t channel = filter / group_filters * group_channels + i;
          const std::int64_t weight =
              window.transposed ? (channel * taps + tap) * group_filters + filter % group_filters
                                : (filter * taps + tap) * group_channels + i;
          sum.take_product(x.elements.at(*pixel * x.shape.back() + channel),
                           weights.elements.at(weight));
        }
      }
      result.elements[to] = sum.value(sums);
    }
  }

  void operator()(const graph::Window& window) const {
    Sizes kernel;
    for (const sym::Expr& size : window.kernel) {
      kernel.push_back(sym::evaluate(size, sizes));
    }
    const std::int64_t taps = element_count(kernel);
    const std::int64_t channels = result.shape.back();
    const std::int64_t in_plane = std::ssize(result.elements) / result.shape[0];

    for (std::int64_t to = 0; to < result.elements.size(); ++to) {
      const std::int64_t channel = to % channels;
      Total total(window.combine, result.type,
                  Element::from_scalar(identity_of(window.combine, result.type)));
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const std::optional<std::int64_t> pixel = pixel_under(window, kernel, to / channels, tap);
        if (!pixel) {
          continue;
        }
        const Element x = operand().elements.at(*pixel * channels + channel);
        if (operands.size() == 1) {
          total.take(x);
        } else {
          const std::int64_t set = to / in_plane % operand(1).shape[0];
          total.take_product(x, operand(1).elements.at((set * taps + tap) * channels + channel));
        }
      }
      result.elements[to] = total.value(sums);
    }
  }

  /// The pixel of the input, if any, that one of the result has under a tap. All three are flat.
  std::optional<std::int64_t> pixel_under(const auto& window, const Sizes& kernel,
                                          std::int64_t pixel, std::int64_t tap) const {
    std::int64_t found = 0;
    std::int64_t scale = 1;
    for (std::size_t i = window.strides.size(); i-- > 0;) {
      const std::int64_t output = pixel % result.shape[i + 1];
      const std::int64_t shift =
          tap % kernel[i] * window.dilations[i] - sym::evaluate(window.before[i], sizes);
      const std::int64_t stride = window.strides[i];
      const std::int64_t input =
          window.transposed ? (output - shift) / stride : output * stride + shift;
      if (input < 0 || input >= operand().shape[i + 1] ||
          (window.transposed && input * stride + shift != output)) {
        return std::nullopt;
      }
      found += input * scale;
      scale *= operand().shape[i + 1];
      pixel /= result.shape[i + 1];
      tap /= kernel[i];
    }
    return found + pixel * scale;
  }
};

}  // namespace

Array run_node(const graph::Node& node, std::span<const Array* const> operands,
               const graph::Sample& sizes, Sums sums) {
  Sizes shape;
  for (const sym::Expr& size : node.shape) {
    shape.push_back(sym::evaluate(size, sizes));
  }

  Array result = Array::zeros(node.type, shape);
  if (!result.elements.empty() || !node.results.empty()) {
    std::visit(Interpreter{node, operands, sizes, sums, result}, node.operation);
  }
  return result;
}

}  // namespace braze::reference
