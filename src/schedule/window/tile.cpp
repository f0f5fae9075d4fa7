#include "schedule/window/tile.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

namespace braze::schedule {
namespace {

WindowTile::Source remembering(const WindowTile::Source& source) {
  return [&source, known = std::map<int, Value>()](int number) mutable {
    const auto found = known.find(number);
    return found != known.end() ? found->second : known[number] = source(number);
  };
}

}  // namespace

Registers::Registers(KernelBuilder& builder, loops::Type type, std::size_t count)
    : builder_(builder),
      type_(type),
      count_(count),
      buffer_(builder.allocate("kept", loops::Space::local, type.element,
                               static_cast<std::int64_t>(count) * type.lanes)) {}

Value Registers::at(const Expr& number) const {
  return builder_.load({buffer_, number * type_.lanes}, type_.lanes);
}

Vectors Registers::read() const {
  Vectors values;
  while (values.size() < count_) {
    values.push_back(at(std::ssize(values)));
  }
  return values;
}

void Registers::write(const Vectors& values) const {
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    builder_.store({buffer_, i * type_.lanes}, values[i]);
  }
}

WindowTile::WindowTile(KernelBuilder& builder, const WindowProblem& problem,
                       const WindowTiling& tiling, const device::Target& target, Expr plane,
                       Expr channel, const Expr& column)
    : problem_(problem),
      tiling_(tiling),
      is_on_cpu_(target.is_cpu()),
      column_lanes_(problem.has_lanes_in_space() ? tiling.lanes : 1),
      channel_lanes_(tiling.lanes / column_lanes_),
      plane_(std::move(plane)),
      channel_(std::move(channel)),
      channel_count_(is_on_cpu_ && channel_lanes_ > 1 ? std::optional(problem.channels() - channel_)
                                                      : std::nullopt),
      columns_(problem.columns(tiling.lanes)),
      phase_(columns_, column),
      scope_(problem.epilogue, builder),
      channel_site_(scope_,
                    {channel_, 1, problem.lanes(channel_lanes_, !is_on_cpu_), channel_count_}) {
  channel_site_.bind(plane_index(), plane_);

  std::set<std::int64_t> pieces;
  for (int total = 0; total < tiling.width; ++total) {
    for (int tap = 0; tap < tiling.taps; ++tap) {
      const std::int64_t first = columns_.stride * total * column_lanes_ + columns_.dilation * tap;
      uses_[first].push_back({total, tap});
      for (int lane = 0; lane < column_lanes_; ++lane) {
        pieces.insert(origin_of(first, lane).first);
      }
    }
  }
  pieces_.assign(pieces.begin(), pieces.end());
}

/// Pieces along space start at multiples of their lanes, so none is partly before the line. If the
/// padding is not a constant, they start from that instead.
std::pair<std::int64_t, int> WindowTile::origin_of(std::int64_t first_input, int lane) const {
  if (column_lanes_ == 1) {
    return {first_input, lane};
  }
  const std::int64_t input = first_input + lane * columns_.stride;
  const std::int64_t within =
      ((Expr(input) - columns_.axis.before.constant().value_or(0)) % column_lanes_).value();
  return {input - within, static_cast<int>(within)};
}

WindowTile::Place WindowTile::place_of(const Line& line, int piece) const {
  const Expr number = line.skipped * columns_.dilation + pieces_[piece];
  const Expr column = phase_.input(number);
  if (is_on_cpu_ && column_lanes_ > 1) {
    const Expr count = columns_.axis.input - column;
    return columns_.axis.before.constant()
               ? Place{column, both(line.exists, less_equal(0, column)), count}
               : Place{column, line.exists, count, -column};
  }
  return {column, both(line.exists, phase_.has_input(number)), channel_count_};
}

Value WindowTile::load(const Line& line, int piece) const {
  const auto [column, exists, count, skip] = place_of(line, piece);
  const Expr pixel = line.number * columns_.axis.input + column;
  return builder().load(
      {problem_.x, pixel * problem_.channels() + channel_, exists, count, /*aligned=*/true, skip},
      tiling_.lanes);
}

Value WindowTile::widen(const Line& line, int piece, Value stored) const {
  const Value value = builder().cast(stored, problem_.type);
  if (problem_.window.combine == ScalarOp::add) {
    return value;
  }

  const auto [column, exists, count, skip] = place_of(line, piece);
  if (column_lanes_ == 1 || !count) {
    return or_padding(builder().index(exists, boolean), value);
  }
  const Value lanes = builder().index(0, i32, column_lanes_, 1);
  const auto first_lanes = [&](const Expr& number) {
    const Value end = builder().index(select(exists, max(min(number, column_lanes_), 0), 0), i32);
    return builder().apply(ScalarOp::less, {lanes, end});
  };
  Value is_there = first_lanes(*count);
  if (skip) {
    const Value has_begun = builder().apply(ScalarOp::bit_not, {first_lanes(*skip)});
    is_there = builder().apply(ScalarOp::bit_and, {is_there, has_begun});
  }
  return or_padding(is_there, value);
}

Value WindowTile::or_padding(Value is_there, Value value) const {
  return builder().apply(ScalarOp::select, {is_there, value, empty(1)[0]});
}

Value WindowTile::weight(const Line& line, int tap) const {
  const Expr number = line.skipped + tap;
  const Expr position = line.number * columns_.axis.kernel + phase_.tap(number);
  const Value stored = builder().load({*problem_.weights, position * problem_.channels() + channel_,
                                       both(line.exists, phase_.has_tap(number)), channel_count_},
                                      channel_lanes_);
  return builder().widen(builder().cast(stored, problem_.type), tiling_.lanes);
}

Vectors WindowTile::empty(int count) const {
  return Vectors(
      count, builder().literal(identity_of(problem_.window.combine, problem_.type), tiling_.lanes));
}

Value WindowTile::inputs_from(std::int64_t first_input, const Source& piece) const {
  const auto piece_from = [&](std::int64_t first) {
    return piece(static_cast<int>(std::ranges::lower_bound(pieces_, first) - pieces_.begin()));
  };
  Value inputs = piece_from(origin_of(first_input, 0).first);
  if (column_lanes_ == 1) {
    return inputs;
  }

  // Each permutation takes in one more piece.
  std::vector<int> lanes(column_lanes_);
  for (int lane = 0; lane < column_lanes_;) {
    const std::int64_t first = origin_of(first_input, lane).first;
    std::iota(lanes.begin(), lanes.end(), 0);
    for (; lane < column_lanes_ && origin_of(first_input, lane).first == first; ++lane) {
      lanes[lane] = column_lanes_ + origin_of(first_input, lane).second;
    }
    inputs = builder().permute(inputs, piece_from(first), lanes);
  }
  return inputs;
}

Vectors WindowTile::combine(Vectors totals, const Expr& skipped, const Source& piece,
                            const Source& weight) const {
  const Source pieces = remembering(piece);
  const Source weights = remembering(weight);
  std::vector<Expr> has_tap;
  for (int tap = 0; tap < tiling_.taps; ++tap) {
    has_tap.push_back(phase_.has_tap(skipped + tap));
  }

  for (const auto& [first, uses] : uses_) {
    const Value inputs = inputs_from(first, pieces);
    for (const auto [total, tap] : uses) {
      Value term =
          has_tap[tap] == 1 ? inputs : or_padding(builder().index(has_tap[tap], boolean), inputs);
      if (problem_.weights) {
        term = builder().apply(ScalarOp::mul, {term, weights(tap)});
      }
      totals[total] = builder().accumulate(problem_.window.combine, totals[total], term);
    }
  }
  return totals;
}

void WindowTile::guard(const Expr& condition, const std::function<void(const Expr&)>& body) const {
  if (is_on_cpu_) {
    builder().when(condition, [&] { body(1); });
  } else {
    body(condition);
  }
}

void WindowTile::start_epilogue() {
  for (TermId id = 0; id < std::ssize(problem_.epilogue.varies); ++id) {
    if (!problem_.epilogue.varies[id]) {
      channel_site_[id];
    }
  }
}

void WindowTile::finish(std::span<const Expr> leading, const Vectors& totals) {
  const Formula& formula = problem_.epilogue.formula;
  const Registers results(builder(), {problem_.type, tiling_.lanes}, totals.size());
  results.write(totals);

  const auto finish_vector = [&](const Expr& total) {
    const Expr column = phase_.output(total * column_lanes_);
    const std::optional<Expr> count = is_on_cpu_ && column_lanes_ > 1
                                          ? std::optional(columns_.axis.output - column)
                                          : std::nullopt;
    guard(phase_.has_output(total * column_lanes_), [&](const Expr& exists) {
      Site site(channel_site_, {column, exists, problem_.lanes(column_lanes_, !is_on_cpu_), count});
      for (std::size_t axis = 0; axis < leading.size(); ++axis) {
        site.bind(leading_index(axis), leading[axis]);
      }
      site.define(problem_.result,
                  builder().cast(results.at(total), formula[problem_.result].type));

      // An output may take the place of what another still needs.
      std::ranges::for_each(formula.writes, [&](const Write& write) { site[write.value]; });
      std::ranges::for_each(formula.writes, [&](const Write& write) { site.write(write); });
    });
  };
  // A GPU's registers cannot be indexed, and on a CPU the loop is as quick and compiles sooner.
  builder().loop(0, tiling_.width, 1, finish_vector, is_on_cpu_ ? 1 : tiling_.width);
}

}  // namespace braze::schedule
