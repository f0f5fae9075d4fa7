// Goes once from the outputs back to the inputs. When it reaches a node, all of the node's users
// have been placed, so it knows every kernel that wants the node, and at which elements.
//
// Steps run in the reverse of the order in which they are made. A node is only ever stored by the
// earliest step that wants it or by a new one, so no step can come to depend on a later one.
#include "fusion/partition.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "fusion/copies.h"
#include "fusion/cost.h"
#include "fusion/free_sums.h"
#include "fusion/pattern.h"
#include "fusion/strips.h"
#include "graph/passes/rebuild.h"
#include "schedule/families.h"
#include "schedule/formula/unroll.h"

namespace braze::fusion {
namespace {

using graph::NodeId;

/// Operands in one kernel. It bounds compile time, and keeps the arguments within a GPU's 4 KB.
constexpr int max_group_operands = 192;

/// A node that is wanted in more ways than this is stored, even if it is a slice.
constexpr std::size_t max_uses = 16;

/// Views in a row, after which the index arithmetic outweighs a copy.
constexpr int max_view_depth = 12;

/// Operations for each element of a concatenation whose results are thrown away. Storing a part
/// takes about half as long.
constexpr double max_wasted_operations = 32;

/// See schedule/cpu/nest.cpp.
constexpr std::size_t max_selected_parts = 7;

/// A way of choosing a node's element for each point of a step's domain, called a place below. Two
/// nodes that are wanted at the same place are wanted at the same flat index.
struct IndexMap {
  int step;
  int depth = 0;
  /// Whether many points choose the same element.
  bool repeated = false;
  /// Whether a Gather chooses them, as whole rows.
  bool takes_rows = false;
  /// Whether a Transpose chooses them, across its operand's rows.
  bool crosses_rows = false;
  /// For a part of a concatenation along the last axis: the place of the whole.
  std::optional<int> whole = std::nullopt;
  /// The fraction of the elements that slices choose.
  double share = 1;
  /// The places that broadcasts lead to from here.
  std::vector<std::pair<Pattern, int>> narrowed;
  /// A kernel computes every part of a concatenation at each point, and keeps one. This is how many
  /// points there are for each that keeps the node's element.
  double dilution = 1;
};

struct Step {
  /// The node that the step was made for.
  NodeId root;
  /// Where elements correspond to the domain's points, and to its rows.
  int element_place;
  std::optional<int> row_place;
  /// Its first reduction, which gives it its domain. Results for each row may come before it.
  std::optional<NodeId> reduction;
  /// The rows of that reduction, or until it has one, of one that its work is waiting for.
  Pattern rows;
  /// Instead of a reduction, it may have one scan, or write the updates of its root.
  std::optional<NodeId> scan;
  bool scatters = false;
  /// If it has one, nothing joins it here.
  std::optional<NodeId> anchor;
  /// Whether no schedule computes its root.
  bool is_unscheduled = false;

  std::vector<std::pair<NodeId, int>> outputs;
  int operands = 0;
};

/// What the steps made so far want of a node.
struct Demand {
  std::vector<int> places;
  /// Set if it must be in memory: the earliest step that reads it there, or -1 for the caller.
  std::optional<int> in_memory_by;
};

/// How many nodes a node looks through for a step that reads what it reads.
constexpr std::size_t max_relatives = 16;

bool keeps_positions(const graph::Node& node) {
  return node.as<graph::Pointwise>() != nullptr || node.as<graph::Reshape>() != nullptr;
}

bool moves_last_axis(const graph::Node& node) {
  const auto* transpose = node.as<graph::Transpose>();
  return transpose != nullptr && !node.shape.empty() &&
         transpose->permutation.back() + 1 != std::ssize(node.shape);
}

/// What a concatenation adds to a part's IndexMap::dilution. Short axes are unrolled instead, and
/// of many parts, each has a loop of its own.
double dilution_of(const graph::Graph& graph, const graph::Node& concat, const graph::Node& part) {
  const int axis = concat.as<graph::Concat>()->axis;
  const std::optional<std::int64_t> whole = concat.shape[axis].constant();
  const std::optional<std::int64_t> own = part.shape[axis].constant();
  if ((whole && *whole <= schedule::max_unrolled) || concat.operands.size() > max_selected_parts) {
    return 1;
  }
  if (whole && own > 0) {
    return static_cast<double>(*whole) / static_cast<double>(*own);
  }

  // Parts of open sizes are taken to be alike, and beside them a fixed one, such as padding, small.
  const auto counts = [&](NodeId id) { return own || !graph[id].shape[axis].constant(); };
  return static_cast<double>(std::ranges::count_if(concat.operands, counts));
}

/// The fraction of its operand that a slice has, at typical sizes.
double share_of_slice(const graph::Graph& graph, const graph::Node& slice) {
  const auto typical_count = [](const graph::Shape& shape) {
    constexpr int typical_size = 960;
    double count = 1;
    for (const sym::Expr& extent : shape) {
      sym::Substitution sizes;
      std::ranges::for_each(symbols_of(extent), [&](auto& size) { sizes[size] = typical_size; });
      count *= std::max<double>(substitute(extent, sizes).constant().value_or(1), 1);
    }
    return count;
  };
  return typical_count(slice.shape) / typical_count(graph[slice.operands[0]].shape);
}

/// For each node, whether it is a broadcast that another repeats. Only stage_reductions leaves two.
std::vector<bool> find_first_broadcasts(const graph::Graph& graph) {
  std::vector<bool> found(graph.nodes.size());
  for (const graph::Node& node : graph.nodes) {
    if (node.as<graph::Broadcast>() != nullptr) {
      found[node.operands[0]] = graph[node.operands[0]].as<graph::Broadcast>() != nullptr;
    }
  }
  return found;
}

/// Users before operands, and mostly the graph's own order reversed. But pointwise work that leads
/// only to outputs comes as late as it can, when the steps that it might join have been made, and
/// the last of such work comes just before its operands.
std::vector<NodeId> backward_order(const graph::Graph& graph) {
  const auto count = static_cast<NodeId>(graph.nodes.size());
  std::vector<bool> is_tail(count, true);
  std::vector<bool> is_end(count, true);
  for (NodeId id = count; id-- > 0;) {
    is_tail[id] =
        is_tail[id] && (keeps_positions(graph[id]) || graph[id].as<graph::Broadcast>() != nullptr);
    for (const NodeId operand : graph[id].operands) {
      is_tail[operand] = is_tail[operand] && is_tail[id];
      is_end[operand] = is_end[operand] && is_end[id] && graph[id].as<graph::Reshape>() != nullptr;
    }
  }

  std::vector<NodeId> follows(count);
  std::vector<NodeId> turns(count);
  std::vector<NodeId> order(count);
  for (NodeId id = 0; id < count; ++id) {
    order[id] = id;
    const bool is_number =
        graph[id].as<graph::Fill>() != nullptr || graph[id].as<graph::Size>() != nullptr;
    follows[id] = is_tail[id] || is_number ? -1 : id;
    turns[id] = (is_tail[id] && is_end[id]) || is_number ? -1 : id;
    for (const NodeId operand : graph[id].operands) {
      follows[id] = std::max(follows[id], follows[operand]);
      turns[id] = std::max(turns[id], turns[operand]);
    }
  }
  std::ranges::sort(order, std::greater(),
                    [&](NodeId id) { return std::tuple(follows[id], turns[id], id); });
  return order;
}

class Partitioner {
 public:
  Partitioner(const graph::Graph& graph, const device::Target& target)
      : graph_(graph),
        target_(target),
        users_(sole_users(graph)),
        free_sums_(find_free_sums(graph, target)),
        costs_(estimate_costs(graph)),
        rows_(find_rows()),
        origins_(find_origins()),
        is_first_of_two_broadcasts_(find_first_broadcasts(graph)),
        demands_(graph.nodes.size()),
        stored_(graph.nodes.size()),
        reasons_(graph.nodes.size()) {}

  Partition run() && {
    for (const graph::OutputPort& port : graph_.outputs) {
      require_in_memory(port.node, -1);
    }
    for (const NodeId id : backward_order(graph_)) {
      place(id);
    }

    Partition result{{}, std::move(stored_), std::move(reasons_), std::move(joins_)};
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      if (step->is_unscheduled) {
        result.steps.emplace_back(step->root);
        continue;
      }
      if (step->row_place && !step->reduction) {
        result.steps.emplace_back(HorizontalFusion{take_row_outputs(*step)});
      }
      result.steps.emplace_back(HorizontalFusion{group_of(*step)});
    }
    return result;
  }

 private:
  void place(NodeId id) {
    const graph::Node& node = graph_[id];
    const Demand& demand = demands_[id];
    if (node.as<graph::Input>() != nullptr || is_constant(graph_, id)) {
      stored_[id] = true;
      return;
    }
    if (demand.places.empty() && !demand.in_memory_by) {
      return;
    }

    if (node.as<graph::Result>() != nullptr) {
      stored_[id] = true;
      reasons_[id] = "this operation is a step of its own";
      require_in_memory(node.operands[0], earliest_need(id));
      return;
    }
    if (node.is_anchor() || free_sums_.contains(id)) {
      place_anchor(id);
      return;
    }

    if (is_barrier(node)) {
      place_alone(id, node.operands);
      return;
    }
    if (demand.in_memory_by && place_join(id)) {
      return;
    }

    if (node.as<graph::Scatter>() != nullptr) {
      place_scatter(id);
      return;
    }
    if (node.is_selection()) {
      place_selection(id);
      return;
    }

    reasons_[id] = !demand.in_memory_by      ? obstacle_to_inlining(id)
                   : demand.in_memory_by < 0 ? "it is an output"
                                             : "a step of its own reads it";
    if (reasons_[id].empty()) {
      for (const int place : demand.places) {
        compute_at(id, place);
      }
      return;
    }

    std::optional<int> home = among_users(id);
    stored_[id] = !home || demand.in_memory_by || demand.places.size() > 1;
    home = home ? home : beside_siblings(id);
    if (!home) {
      home = new_step(id);
      admit(id, *home);
    }
    if (stored_[id]) {
      steps_[places_[*home].step].outputs.emplace_back(id, *home);
    }
    compute_at(id, *home);
  }

  void place_alone(NodeId id, const std::vector<NodeId>& needed) {
    stored_[id] = true;
    reasons_[id] = "this operation is a step of its own";
    const int place = new_step(id);
    step_at(place).is_unscheduled = true;
    for (const NodeId each : needed) {
      require_in_memory(each, places_[place].step);
    }
  }

  /// Returns whether the node is the whole of one.
  bool place_join(NodeId id) {
    std::optional<Join> join = find_join(graph_, users_, id);
    if (!join) {
      return false;
    }
    std::vector<NodeId> writers;
    for (const Join::Part& part : join->parts) {
      writers.push_back(producer_of(graph_, part.result));
    }
    place_alone(id, writers);
    joins_.push_back(*std::move(join));
    return true;
  }

  /// The root is an anchor, or a free sum.
  void place_anchor(NodeId root) {
    const auto [anchor, bias, residual] =
        graph_[root].is_anchor() ? FreeSum{root} : free_sums_.at(root);
    stored_[root] = true;
    reasons_[root] = "its readers cannot be its epilogue";
    const int place = new_step(root);
    step_at(place).anchor = anchor;
    step_at(place).outputs.emplace_back(root, place);

    std::vector<NodeId> operands = graph_[anchor].operands;
    if (has_packed_weights(graph_, anchor)) {
      operands = graph_[operands[1]].operands;
      operands.push_back(graph_[anchor].operands[0]);
    }
    for (const NodeId operand : operands) {
      require_in_memory(operand, places_[place].step);
    }
    store_strips(anchor, places_[place].step);
    if (bias) {
      want(*bias, place);
    }
    if (residual) {
      require_in_memory(*residual, places_[place].step);
    }
  }

  /// The step that joins them is then a mere copy, which the anchor's kernel may do without.
  void store_strips(NodeId anchor, int step) {
    const std::vector<Strip> strips = strips_of(graph_, anchor, [](NodeId) { return false; });
    if (!strips.empty() &&
        acceptance(*schedule::anchor_of(graph_, anchor), graph_[anchor].type, target_).strips) {
      std::ranges::for_each(strips,
                            [&](const Strip& strip) { require_in_memory(strip.source, step); });
    }
  }

  /// One step writes the data, and the next the updates.
  void place_scatter(NodeId id) {
    const std::vector<NodeId>& operands = graph_[id].operands;
    stored_[id] = true;
    reasons_[id] = "a scatter's updates may land anywhere";
    const int updates = new_step(id);
    step_at(updates).scatters = true;
    step_at(updates).outputs.emplace_back(id, updates);
    want(operands[1], updates);
    want(operands[2], updates);

    const int data = new_step(id);
    step_at(data).outputs.emplace_back(id, data);
    want(operands[0], data);
  }

  void place_selection(NodeId id) {
    stored_[id] = true;
    reasons_[id] = "it takes whole rows, in kernels of its own";
    const int place = new_step(id);
    step_at(place).outputs.emplace_back(id, place);
    want(graph_[id].operands[0], place);
  }

  void require_in_memory(NodeId id, int step) {
    std::optional<int>& by = demands_[source_of(graph_, id)].in_memory_by;
    by = std::max(by.value_or(step), step);
  }

  /// Gives the place of the new step's root.
  int new_step(NodeId root) {
    const int place = new_place({static_cast<int>(steps_.size())});
    steps_.push_back({root, place});
    return place;
  }

  int new_place(IndexMap place) {
    places_.push_back(std::move(place));
    return static_cast<int>(places_.size() - 1);
  }

  Step& step_at(int place) { return steps_[places_[place].step]; }
  bool has_room(int place) { return step_at(place).operands < max_group_operands; }

  /// What a reduction drops. Empty for any other node.
  Pattern reduced(NodeId id) const {
    const graph::Node& node = graph_[id];
    return node.as<graph::Reduce>() != nullptr
               ? pattern_of(graph_[node.operands[0]].shape, node.shape)
               : Pattern();
  }

  /// For each node, the rows of a step in which it would be at home: those that it reduces, or
  /// those along which a reduction's result is spread to compute it.
  std::vector<Pattern> find_rows() const {
    std::vector<Pattern> rows;
    std::vector<Pattern> spread(graph_.nodes.size());
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const graph::Node& node = graph_[id];
      for (const NodeId operand : node.operands) {
        if (node.as<graph::Broadcast>() != nullptr && costs_[operand].follows_reduction) {
          spread[id] = pattern_of(node.shape, graph_[operand].shape);
        } else if (keeps_positions(node) && !spread[operand].empty()) {
          spread[id] = spread[operand];
        }
      }
      rows.push_back(spread[id].empty() ? reduced(id) : spread[id]);
    }
    return rows;
  }

  /// For each node, what the reduction drops from whose result it is computed element for element.
  std::vector<Pattern> find_origins() const {
    std::vector<Pattern> origins;
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      Pattern origin = reduced(id);
      for (const NodeId operand : graph_[id].operands) {
        if (origin.empty() && keeps_positions(graph_[id])) {
          origin = origins[operand];
        }
      }
      origins.push_back(std::move(origin));
    }
    return origins;
  }

  /// Why the node must be stored. Empty if each step that wants it should compute it for itself.
  std::string_view obstacle_to_inlining(NodeId id) {
    const graph::Node& node = graph_[id];
    const std::vector<int>& places = demands_[id].places;
    if (node.operands.empty() || node.as<graph::Reshape>() != nullptr) {
      return {};
    }
    if (!reduced(id).empty() || node.as<graph::Scan>() != nullptr) {
      return "it takes whole rows, and is wanted outside them";
    }
    // A broadcast leaves that to its operand, which is smaller.
    if (places.size() > max_uses && node.as<graph::Broadcast>() == nullptr) {
      return "it is wanted in too many ways";
    }
    if (std::ranges::any_of(places,
                            [&](int place) { return places_[place].depth > max_view_depth; })) {
      return "it is read through too many views";
    }
    if (moves_last_axis(node) &&
        std::ranges::count_if(places, [&](int place) { return places_[place].takes_rows; }) > 1) {
      return "several lookups take its rows, which are not contiguous until it is stored";
    }
    if (target_.is_cpu() && costs_[id].gathered_rows > 1 &&
        std::ranges::any_of(places, [&](int place) { return places_[place].crosses_rows; })) {
      return "its lookups take whole rows, and transposed they would take single elements";
    }
    if (is_first_of_two_broadcasts_[id]) {
      return "vectors take it from memory whole, and its operand only lane by lane";
    }
    if (is_view(node) || costs_[id].index_operations) {
      return {};
    }
    if (!std::ranges::all_of(places, [&](int place) { return has_room(place); })) {
      return "the kernel that reads it is full";
    }
    const auto is_wasteful = [&](int place) {
      return (places_[place].dilution - 1) * costs_[id].operations > max_wasted_operations;
    };
    if (target_.is_cpu() && !is_cheap(costs_[id]) && std::ranges::any_of(places, is_wasteful)) {
      return "it would be computed for the other parts of a concatenation too";
    }

    const bool repeated = product(node.shape) != 1 && !costs_[id].follows_reduction &&
                          std::ranges::any_of(places, [&](int place) {
                            return places_[place].repeated && !is_once_a_row(place);
                          });
    const auto* pointwise = node.as<graph::Pointwise>();
    if (repeated && (places.size() > 1 ? !is_cheap(costs_[id])
                                       : pointwise != nullptr && info(pointwise->op).costly)) {
      return "it is costly, and each element is read many times";
    }
    // Its operand is the better one to store.
    if (pointwise != nullptr && pointwise->op == ScalarOp::cast && pointwise->rounds &&
        size_of(graph_[node.operands[0]].type) < size_of(node.type)) {
      return {};
    }
    const bool shares_reads = places.size() == 2 && are_crossed(places[0], places[1]);
    // Parts that lie side by side find each other's operands in the cache.
    const bool are_parts = std::ranges::all_of(places, [&](int place) {
      return places_[place].whole && places_[place].whole == places_[places[0]].whole;
    });
    if (places.size() > 1 && !shares_reads && !are_slices_of_one_step(places) &&
        !is_worth_repeating(node, costs_[id], are_parts ? 1 : static_cast<int>(places.size()))) {
      return "storing it costs less than computing it for each reader";
    }
    return {};
  }

  /// Whether one step takes no more elements in all than there are, as both halves of a gate do.
  bool are_slices_of_one_step(const std::vector<int>& places) const {
    constexpr double rounding = 1e-9;
    double total = 0;
    for (const int place : places) {
      if (places_[place].step != places_[places[0]].step || places_[place].repeated) {
        return false;
      }
      total += places_[place].share;
    }
    return total <= 1 + rounding;
  }

  /// Whether it is that of the step's rows, or of those that the step is waiting for.
  bool is_once_a_row(int place) {
    const Step& step = step_at(place);
    return step.row_place ? place == step.row_place
                          : !step.rows.empty() && place == narrow(step.element_place, step.rows);
  }

  /// Whether they are the elements of a reduction along rows and of one across them, which one
  /// kernel can do over one read.
  bool are_crossed(int a, int b) {
    const auto is_reduced = [&](int place) {
      return place == step_at(place).element_place && step_at(place).reduction;
    };
    return is_reduced(a) && is_reduced(b) && cross(step_at(a).rows, step_at(b).rows);
  }

  /// The earliest step that needs the node, other than by computing it at `except`.
  int earliest_need(NodeId id, std::optional<int> except = std::nullopt) const {
    int earliest = demands_[id].in_memory_by.value_or(-1);
    for (const int place : demands_[id].places) {
      earliest = place == except ? earliest : std::max(earliest, places_[place].step);
    }
    return earliest;
  }

  /// The place at which the earliest step that wants the node can also provide it to the others.
  std::optional<int> among_users(NodeId id) {
    const std::vector<int>& places = demands_[id].places;
    const auto first =
        std::ranges::max_element(places, {}, [&](int place) { return places_[place].step; });
    if (first == places.end() || earliest_need(id, *first) >= places_[*first].step) {
      return std::nullopt;
    }

    // One step would then wait for the other, and they could not share their reads.
    const bool parts_them =
        reduced(id).empty() && rows_[id] != step_at(*first).rows &&
        std::ranges::any_of(places, [&](int place) { return are_crossed(place, *first); });
    return !parts_them && admit(id, *first) ? std::optional(*first) : std::nullopt;
  }

  /// Nearest first, some tensors from which the node is computed element for element.
  std::vector<NodeId> relatives_of(NodeId id) const {
    std::vector<NodeId> found = graph_[id].operands;
    for (std::size_t i = 0; i < found.size() && found.size() < max_relatives; ++i) {
      if (keeps_positions(graph_[found[i]])) {
        std::ranges::copy(graph_[found[i]].operands, std::back_inserter(found));
      }
    }
    std::erase_if(found, [&](NodeId relative) { return costs_[relative].bytes == 0; });
    return found;
  }

  /// A place in a step that goes through one of the node's relatives anyway, and runs early enough.
  std::optional<int> beside_siblings(NodeId id) {
    const graph::Node& node = graph_[id];
    const Pattern pattern = reduced(id);
    if (node.as<graph::Pointwise>() == nullptr && pattern.empty()) {
      return std::nullopt;
    }

    const int needed = earliest_need(id);
    for (const NodeId relative : relatives_of(id)) {
      const std::vector<int>& places = demands_[relative].places;
      for (std::size_t i = 0; i < std::min(places.size(), max_uses); ++i) {
        const int place = places[places.size() - 1 - i];
        const bool fits = pattern.empty() || place == step_at(place).element_place;
        const Pattern& rows = step_at(place).rows;
        const bool agrees = rows.empty() || rows_[id].empty() || rows == rows_[id];
        if (fits && agrees && places_[place].step > needed) {
          const int home = narrow(place, pattern);
          if (admit(id, home)) {
            return home;
          }
        }
      }
    }
    return std::nullopt;
  }

  /// Whether the step can compute and store the node at this place. If that gives the step its
  /// first reduction, it becomes a step over rows.
  bool admit(NodeId id, int place) {
    Step& step = step_at(place);
    const Pattern pattern = reduced(id);
    if (!has_room(place) || step.scatters || step.anchor || graph_[step.root].is_selection()) {
      return false;
    }
    if (graph_[id].as<graph::Scan>() != nullptr) {
      const bool fits = place == step.element_place && !step.row_place && !step.scan;
      step.scan = fits ? id : step.scan;
      return fits;
    }
    if (pattern.empty()) {
      // A norm's statistics are stored by the step that their reduction is about to join.
      if (!step.row_place && !step.scan && !step.rows.empty() && origins_[id] == step.rows &&
          place == narrow(step.element_place, step.rows)) {
        step.row_place = place;
      }
      return place == step.element_place || place == step.row_place;
    }
    if (step.scan) {
      return false;
    }
    if (step.row_place) {
      const bool fits = place == step.row_place && pattern == step.rows;
      step.reduction = fits ? step.reduction.value_or(id) : step.reduction;
      return fits;
    }

    if (place == step.element_place) {
      // All that the step has so far is done once for each row.
      step.element_place = new_place({places_[place].step});
      places_[step.element_place].narrowed.emplace_back(pattern, place);
    } else if (place != narrow(step.element_place, pattern)) {
      return false;
    }
    step.row_place = place;
    step.reduction = id;
    step.rows = pattern;
    return true;
  }

  /// Where a broadcast with this pattern, wanted at `place`, wants its operand.
  int narrow(int place, const Pattern& pattern) {
    if (pattern.empty()) {
      return place;
    }
    for (const auto& [known, result] : places_[place].narrowed) {
      if (known == pattern) {
        return result;
      }
    }
    const int result = new_place({places_[place].step, places_[place].depth + 1, true});
    places_[place].narrowed.emplace_back(pattern, result);
    return result;
  }

  int operand_place(NodeId id, int place) {
    const graph::Node& node = graph_[id];
    if (node.as<graph::Reduce>() != nullptr) {
      return reduced(id).empty() ? place : step_at(place).element_place;
    }
    if (node.as<graph::Broadcast>() != nullptr) {
      return narrow(place, pattern_of(node.shape, graph_[node.operands[0]].shape));
    }
    if (keeps_positions(node) || is_copy(node) || node.as<graph::Scan>() != nullptr) {
      return place;
    }
    const auto* concat = node.as<graph::Concat>();
    const bool is_part = concat != nullptr && concat->axis + 1 == std::ssize(node.shape);
    const double share = !is_view(node) ? 1
                         : node.as<graph::Slice>() != nullptr
                             ? places_[place].share * share_of_slice(graph_, node)
                             : places_[place].share;
    return new_place({.step = places_[place].step,
                      .depth = places_[place].depth + 1,
                      .repeated = places_[place].repeated,
                      .crosses_rows = moves_last_axis(node),
                      .whole = is_part ? std::optional(place) : std::nullopt,
                      .share = share});
  }

  void compute_at(NodeId id, int place) {
    const graph::Node& node = graph_[id];
    if (Step& step = step_at(place); step.rows.empty() && place == step.element_place) {
      step.rows = rows_[id];
    }
    step_at(place).operands += is_view(node) ? 0 : static_cast<int>(node.operands.size());

    const bool share_a_place = schedule::is_short_stack(graph_, node);
    int where = -1;
    for (const NodeId operand : node.operands) {
      where = share_a_place && where >= 0 ? where : operand_place(id, place);
      if (const auto* gather = node.as<graph::Gather>();
          gather != nullptr && operand == node.operands[0]) {
        places_[where].takes_rows = gather->axis + 1 < std::ssize(graph_[operand].shape);
      }
      if (node.as<graph::Concat>() != nullptr) {
        places_[where].dilution =
            places_[place].dilution * dilution_of(graph_, node, graph_[operand]);
      } else if (node.as<graph::Slice>() != nullptr || node.as<graph::Transpose>() != nullptr) {
        places_[where].dilution = places_[place].dilution;
      }
      want(operand, where);
    }
  }

  void want(NodeId id, int place) {
    std::vector<int>& places = demands_[id].places;
    // Past the limit, the count no longer matters, so a repeat does no harm.
    if (places.size() > max_uses || std::ranges::count(places, place) == 0) {
      places.push_back(place);
    }
  }

  /// Of a step whose reduction went elsewhere after all.
  schedule::Group take_row_outputs(Step& step) const {
    schedule::Group group;
    for (const auto& [node, place] : step.outputs) {
      if (place == step.row_place) {
        group.domain = graph_[node].shape;
        group.outputs.push_back({node, true});
      }
    }
    std::erase_if(step.outputs,
                  [&](const auto& output) { return output.second == step.row_place; });
    return group;
  }

  schedule::Group group_of(const Step& step) const {
    schedule::Group group{.domain = graph_[step.root].shape, .anchor = step.anchor};
    if (step.reduction) {
      const graph::Node& reduction = graph_[*step.reduction];
      group.domain = graph_[reduction.operands[0]].shape;
      group.reduced_axes = reduction.as<graph::Reduce>()->axes;
    } else if (step.scan) {
      group.domain = graph_[*step.scan].shape;
      group.reduced_axes = {graph_[*step.scan].as<graph::Scan>()->axis};
    } else if (step.scatters) {
      group.domain = graph_[graph_[step.root].operands[1]].shape;
      group.reduced_axes = {graph_[step.root].as<graph::Scatter>()->axis};
      group.scatters = true;
    } else if (const graph::Node& root = graph_[step.root]; root.is_selection()) {
      const auto* sort = root.as<graph::Sort>();
      group.domain = graph_[root.operands[0]].shape;
      group.reduced_axes = {sort != nullptr ? sort->axis : static_cast<int>(root.shape.size())};
    }
    for (const auto& [node, place] : step.outputs) {
      group.outputs.push_back({node, place == step.element_place});
    }
    return group;
  }

  const graph::Graph& graph_;
  const device::Target& target_;
  const std::vector<std::optional<NodeId>> users_;
  const std::unordered_map<NodeId, FreeSum> free_sums_;
  const std::vector<Cost> costs_;
  const std::vector<Pattern> rows_;
  const std::vector<Pattern> origins_;
  const std::vector<bool> is_first_of_two_broadcasts_;
  std::vector<Demand> demands_;
  std::vector<bool> stored_;
  std::vector<std::string_view> reasons_;
  std::vector<Join> joins_;
  std::vector<Step> steps_;
  std::vector<IndexMap> places_;
};

}  // namespace

NodeId source_of(const graph::Graph& graph, NodeId id) {
  while (graph[id].as<graph::Reshape>() != nullptr) {
    id = graph[id].operands[0];
  }
  return id;
}

bool is_constant(const graph::Graph& graph, NodeId id) {
  const auto has_data = [&](NodeId each) { return graph[each].as<graph::Constant>() != nullptr; };
  return has_data(id) || (graph[id].as<graph::Concat>() != nullptr &&
                          std::ranges::all_of(graph[id].operands, has_data));
}

bool is_barrier(const graph::Node& node) {
  return node.is_anchor() || !node.results.empty();
}

Partition partition(const graph::Graph& graph, const device::Target& target) {
  return Partitioner(graph, target).run();
}

}  // namespace braze::fusion
