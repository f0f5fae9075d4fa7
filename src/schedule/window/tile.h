// A tile of a window's results, on any target. It takes in x one line at a time: a line lies along
// the last axis of space, and each of its elements is loaded once for all the taps that it is
// under.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "device/target.h"
#include "schedule/lower/site.h"
#include "schedule/window/problem.h"

namespace braze::schedule {

using Vectors = std::vector<Value>;

/// Vectors that a loop changes.
class Registers {
 public:
  Registers(KernelBuilder& builder, loops::Type type, std::size_t count);

  Value at(const Expr& number) const;
  Vectors read() const;
  void write(const Vectors& values) const;

 private:
  KernelBuilder& builder_;
  loops::Type type_;
  std::size_t count_;
  loops::BufferId buffer_;
};

class WindowTile {
 public:
  /// A line of x or of the weights, by its place among them.
  struct Line {
    Expr number;
    /// Elsewhere it is padding.
    Expr exists = 1;
    /// The taps along the line that earlier turns of a loop have taken.
    Expr skipped = 0;
  };

  /// Gives a tap's weight, or one of the tile's pieces of a line.
  using Source = std::function<Value(int number)>;

  /// Its first result has this plane, this channel and this place along the last axis.
  WindowTile(KernelBuilder& builder, const WindowProblem& problem, const WindowTiling& tiling,
             const device::Target& target, Expr plane, Expr channel, const Expr& column);

  KernelBuilder& builder() const { return scope_.builder; }
  const WindowProblem& problem() const { return problem_; }
  const WindowTiling& tiling() const { return tiling_; }
  const Expr& plane() const { return plane_; }
  const Phases& columns() const { return columns_; }
  bool is_on_cpu() const { return is_on_cpu_; }

  /// How many vectors of a line its windows cover.
  int pieces() const { return static_cast<int>(pieces_.size()); }
  /// One of them as it is stored, and then as it is combined.
  Value load(const Line& line, int piece) const;
  Value widen(const Line& line, int piece, Value stored) const;
  Value weight(const Line& line, int tap) const;

  /// The totals of no taps.
  Vectors empty(int count) const;
  /// The totals with one line taken in. Each source is asked once for each number, and as late as
  /// can be, which keeps few values alive. A pool has no weights.
  Vectors combine(Vectors totals, const Expr& skipped, const Source& piece,
                  const Source& weight) const;

  /// Runs `body` under the condition. On a GPU it is for the body to make its accesses conditional,
  /// so that those of an unrolled loop are in flight together.
  void guard(const Expr& condition, const std::function<void(const Expr&)>& body) const;

  /// Computes here what the epilogue needs for all of the plane, such as a bias.
  void start_epilogue();
  /// `leading` has the results' place along each axis but the last.
  void finish(std::span<const Expr> leading, const Vectors& totals);

 private:
  /// A total and the tap under which it has a vector of inputs.
  struct Use {
    int total;
    int tap;
  };

  /// Where a piece lies in its line.
  struct Place {
    Expr column;
    Expr exists;
    std::optional<Expr> count;
    std::optional<Expr> skip = std::nullopt;
  };

  Place place_of(const Line& line, int piece) const;
  /// The piece, and the lane of it, that one lane of a vector of inputs comes from.
  std::pair<std::int64_t, int> origin_of(std::int64_t first_input, int lane) const;
  Value inputs_from(std::int64_t first_input, const Source& piece) const;
  Value or_padding(Value is_there, Value value) const;

  const WindowProblem& problem_;
  const WindowTiling& tiling_;
  bool is_on_cpu_;
  /// One of these two is 1.
  int column_lanes_;
  int channel_lanes_;
  Expr plane_;
  Expr channel_;
  std::optional<Expr> channel_count_;

  Phases columns_;
  Phase phase_;
  /// By the number in the phase of the first input.
  std::map<std::int64_t, std::vector<Use>> uses_;
  /// The same number for each piece, in order.
  std::vector<std::int64_t> pieces_;

  Scope scope_;
  Site channel_site_;
};

}  // namespace braze::schedule
