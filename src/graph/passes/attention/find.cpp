// Each candidate is appended to the graph beside the nodes that it would replace. It stays if
// nothing else reads its scores, and the graph is then put in order again.
#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <unordered_map>

#include "base/dtype.h"
#include "graph/passes/attention/formula.h"
#include "graph/passes/attention/sources.h"
#include "graph/passes/rewrites.h"
#include "graph/views.h"

namespace braze::graph {
namespace attention {
namespace {

using sym::Expr;

struct Candidate {
  /// They share the first one's products.
  std::vector<Pattern> patterns;
  NodeId node = -1;
  /// What stands for each matmul with values, and for each statistic.
  std::map<NodeId, NodeId> replacements = {};
};

class Finder : Appender {
 public:
  Finder(Graph graph, std::int64_t largest_head)
      : graph_(std::move(graph)), largest_head_(largest_head), users_(sole_users(graph_)) {
    nodes_ = &graph_.nodes;
    const auto count = static_cast<NodeId>(graph_.nodes.size());
    for (NodeId id = 0; id < count; ++id) {
      if (const std::optional<Statistic> statistic = statistic_of(graph_.nodes, id)) {
        statistics_.emplace(statistic->scores, std::pair(id, statistic->is_total));
      } else if (at(id).as<Matmul>() != nullptr) {
        add_pattern(id);
      }
    }

    std::erase_if(candidates_, [&](Candidate& candidate) { return !add_node(candidate); });
    if (!candidates_.empty()) {
      keep_the_sound();
    }
  }

  Graph rewritten() && {
    if (candidates_.empty()) {
      graph_.nodes.erase(graph_.nodes.begin() + std::ssize(users_), graph_.nodes.end());
      return std::move(graph_);
    }
    const std::vector<NodeId> order = live_nodes();
    std::vector<NodeId> new_ids(graph_.nodes.size());
    std::vector<Node> nodes;
    for (const NodeId id : order) {
      new_ids[id] = static_cast<NodeId>(nodes.size());
      for (NodeId& operand : nodes.emplace_back(std::move(graph_.nodes[id])).operands) {
        operand = new_ids[standing_for_[operand]];
      }
    }
    graph_.nodes = std::move(nodes);
    renumber_ports(graph_, standing_for_);
    renumber_ports(graph_, new_ids);
    return std::move(graph_);
  }

  std::map<NodeId, Refusal> refusals() && { return std::move(refusals_); }

 private:
  void refuse(const Candidate& candidate, Refusal why) {
    for (const Pattern& pattern : candidate.patterns) {
      if (pattern.softmax) {
        refusals_[pattern.matmul] = why;
      }
    }
  }

  void add_pattern(NodeId matmul) {
    auto found = match_pattern(graph_.nodes, matmul, largest_head_);
    if (const Refusal* why = std::get_if<Refusal>(&found)) {
      if (!why->empty()) {
        refusals_[matmul] = *why;
      }
      return;
    }

    // The gradients of keys and values are computed together, if their sums are no larger than one
    // head may be.
    Pattern& pattern = std::get<Pattern>(found);
    const auto [known, is_new] = by_product_.try_emplace(
        {std::ranges::min(pattern.products), pattern.is_transposed}, candidates_.size());
    if (is_new || !can_join(candidates_[known->second].patterns, pattern)) {
      candidates_.push_back({{std::move(pattern)}});
      return;
    }
    std::vector<Pattern>& patterns = candidates_[known->second].patterns;
    const bool leads = pattern.products.size() > patterns[0].products.size();
    patterns.insert(leads ? patterns.begin() : patterns.end(), std::move(pattern));
  }

  bool can_join(const std::vector<Pattern>& patterns, const Pattern& other) const {
    const Pattern& first = patterns[0];
    return patterns.size() == 1 && !first.softmax && !other.softmax &&
           (first.products.size() == 1 || other.products.size() == 1) &&
           (std::ranges::count(first.products, other.products[0]) != 0 ||
            std::ranges::count(other.products, first.products[0]) != 0) &&
           at(first.matmul).type == at(other.matmul).type &&
           (at(first.matmul).shape.back() + at(other.matmul).shape.back()).value() <= largest_head_;
  }

  /// The views and casts that alone read the node, one after another.
  std::vector<NodeId> views_of(NodeId id) const {
    std::vector<NodeId> views;
    for (; users_[id] && (is_view(at(*users_[id])) || recast_operand(*nodes_, *users_[id]));
         id = *users_[id]) {
      views.push_back(*users_[id]);
    }
    return views;
  }

  /// The kernel rounds its weights to the type of its matrices, which a wider result would show.
  bool ends_as(NodeId matmul, DType type) const {
    return at(matmul).type == type ||
           std::ranges::any_of(views_of(matmul), [&](NodeId id) { return at(id).type == type; });
  }

  /// For each product its rows and its columns, and then the values. Empty if one has no source.
  std::vector<std::vector<Source>> sources_in(const std::vector<Pattern>& patterns, DType type) {
    std::vector<std::vector<Source>> all;
    const auto add = [&](NodeId matmul, int operand, bool is_transposed, bool may_scale) {
      all.push_back(
          sources_of(*nodes_, at(matmul).operands[operand], is_transposed, type, may_scale));
    };
    for (const NodeId product : patterns[0].products) {
      const Matmul matmul = *at(product).as<Matmul>();
      add(product, 0, matmul.a_transposed, true);
      add(product, 1, !matmul.b_transposed, true);
      if (patterns[0].is_transposed) {
        std::swap(all.end()[-1], all.end()[-2]);
      }
    }
    for (const Pattern& pattern : patterns) {
      add(pattern.matmul, 1, at(pattern.matmul).as<Matmul>()->b_transposed, false);
    }
    const bool is_whole = std::ranges::none_of(all, &std::vector<Source>::empty) &&
                          std::ranges::all_of(patterns, [&](const Pattern& pattern) {
                            return ends_as(pattern.matmul, type);
                          });
    return is_whole ? all : decltype(all)();
  }

  /// How the matrices fall into batches and heads: as the scores have it, or else as the strides
  /// do, so that no operand is copied.
  AttentionLayout sizes_of(const Pattern& pattern,
                           const std::vector<std::vector<Source>>& sources) const {
    const Shape& result = at(pattern.matmul).shape;
    const Shape& scores = at(pattern.scores).shape;
    const Expr matrices = product(std::span(result).first(result.size() - 2));
    std::vector<Expr> choices = {
        scores.size() > 3 ? product(std::span(scores).subspan(1, scores.size() - 3)) : 1};
    for (const std::vector<Source>& each : sources) {
      choices.push_back(each[0].heads().value_or(1));
    }

    const auto copies = [&](const Expr& heads) {
      const std::optional<Expr> batch = heads == 0 ? std::nullopt : exact_quotient(matrices, heads);
      return batch ? std::ranges::count_if(
                         sources, [&](const auto& each) { return !each[0].split(*batch, heads); })
                   : std::ssize(sources) + 1;
    };
    choices.emplace_back(1);
    const Expr heads = std::ranges::min(choices, {}, copies);
    return {
        .batch = *exact_quotient(matrices, heads),
        .heads = heads,
        .rows = result.end()[-2],
        .columns = at(at(pattern.matmul).operands[0]).shape.end()[pattern.is_transposed ? -2 : -1]};
  }

  /// Whether the views that follow the matmul are dense if its result has the heads inside the
  /// rows.
  bool wants_heads_inside(NodeId matmul, const AttentionLayout& layout) const {
    const Expr size = at(matmul).shape.back();
    std::optional<Strided> view = Strided::dense({layout.batch, layout.rows, layout.heads, size});
    std::swap(view->axes[1], view->axes[2]);
    view = view->through({Reshape{}, {}, f32, at(matmul).shape}, {});
    for (const NodeId id : views_of(matmul)) {
      if (view && is_view(at(id))) {
        view = view->through(at(id), at(at(id).operands[0]).shape);
      }
    }
    if (view) {
      Strided flat{0, {{}}};
      for (const Strided::Axis& axis : view->axes) {
        flat.axes[0].insert(flat.axes[0].end(), axis.begin(), axis.end());
      }
      return layout.heads != 1 && layout.rows != 1 && flat.runs(0).size() == 1;
    }
    return false;
  }

  /// That of the matmuls on both sides, and of the weights between them.
  Provenance provenance_of(const std::vector<Pattern>& patterns) const {
    Provenance provenance;
    for (const NodeId product : patterns[0].products) {
      provenance.add(at(product).provenance);
    }
    for (const Pattern& pattern : patterns) {
      provenance.add(at(under_views(*nodes_, at(pattern.matmul).operands[0])).provenance);
      provenance.add(at(pattern.matmul).provenance);
    }
    return provenance;
  }

  bool add_node(Candidate& candidate) {
    const std::vector<Pattern>& patterns = candidate.patterns;
    const Pattern& first = patterns[0];
    DType type = narrowest_source_type(*nodes_, at(first.products[0]).operands[0]);
    auto sources = sources_in(patterns, type);
    if (sources.empty() && !first.is_rounded) {
      type = f32;
      sources = sources_in(patterns, type);
    }
    if (sources.empty() || compute_type(type) != f32 || (type == f32 && first.is_rounded) ||
        compute_type(at(first.scores).type) != f32) {
      refuse(candidate,
             "attention stores its scores, since it is not all in f32 or in one 16-bit type");
      return false;
    }

    AttentionOperation operation{.layout = sizes_of(first, sources)};
    AttentionLayout& layout = operation.layout;
    Node node{Attention{}, {}, type, {0}, {}, provenance_of(patterns)};
    const auto operand_of = [&](NodeId id) {
      if (std::ranges::count(node.operands, id) == 0) {
        node.operands.push_back(id);
        operation.operands.push_back({at(id).type, at(id).shape});
      }
      return static_cast<int>(std::ranges::find(node.operands, id) - node.operands.begin());
    };

    std::vector<HeadMatrix> matrices;
    std::vector<double> scales(first.products.size(), 1);
    for (const std::vector<Source>& each : sources) {
      const auto source = std::ranges::find_if(each, [&](const Source& one) {
        return one.split(layout.batch, layout.heads).has_value();
      });
      if (source == each.end()) {
        refuse(candidate, "attention stores its scores, since strides do not describe its heads");
        return false;
      }
      if (matrices.size() < 2 * scales.size()) {
        scales[matrices.size() / 2] *= source->scale;
      }
      matrices.push_back(*source->split(layout.batch, layout.heads));
      matrices.back().tensor = operand_of(source->node);
    }
    for (std::size_t i = 0; i < scales.size(); ++i) {
      layout.products.push_back({matrices[2 * i], matrices[2 * i + 1]});
    }
    layout.values.assign(matrices.end() - std::ssize(patterns), matrices.end());
    layout.softmax = first.softmax;

    ScoreFormula formula =
        extract_formula(*nodes_, narrower_, patterns, layout, scales, type == f32);
    operation.formula = std::move(formula.graph);
    std::ranges::transform(formula.reads, std::back_inserter(operation.reads), operand_of);
    add_results(candidate, std::move(node), std::move(operation));
    return true;
  }

  void add_results(Candidate& candidate, Node node, AttentionOperation operation) {
    AttentionLayout& layout = operation.layout;
    const Expr batch = layout.batch;
    const Expr heads = layout.heads;
    const Expr rows = layout.rows;
    for (const Pattern& pattern : candidate.patterns) {
      const std::int64_t size = at(pattern.matmul).shape.back().value();
      const bool is_inside = wants_heads_inside(pattern.matmul, layout);
      layout.results.push_back({static_cast<int>(node.results.size()), size, 0, heads * rows * size,
                                is_inside ? size : rows * size, is_inside ? heads * size : size});
      node.results.push_back(
          {node.type, {batch, is_inside ? rows : heads, is_inside ? heads : rows, size}});
    }

    // keep_the_sound takes these away again if nothing reads them.
    const Pattern& first = candidate.patterns[0];
    const bool has_statistics = first.softmax && !first.sink;
    if (has_statistics) {
      layout.softmax->has_statistics = true;
      node.results.insert(node.results.end(), 2, {f32, {batch, heads, rows}});
    }
    const std::vector<HeadMatrix> results = layout.results;
    node.operation = Attention{std::make_shared<const AttentionOperation>(std::move(operation))};
    candidate.node = append(std::move(node));

    const auto replace = [&](NodeId old, int index, bool is_inside) {
      const auto [type, shape] = at(candidate.node).results[index];
      NodeId id = append({Result{index}, {candidate.node}, type, shape});
      if (is_inside) {
        id = append({Transpose{{0, 2, 1, 3}}, {id}, type, {batch, heads, rows, shape[3]}});
      }
      id = append({Reshape{}, {id}, type, at(old).shape});
      candidate.replacements[old] =
          at(old).type == type
              ? id
              : append({Pointwise{ScalarOp::cast}, {id}, at(old).type, at(old).shape});
    };
    for (const HeadMatrix& result : results) {
      replace(candidate.patterns[result.tensor].matmul, result.tensor, result.row != result.size);
    }
    for (auto [found, end] = statistics_.equal_range(first.scores); has_statistics && found != end;
         ++found) {
      replace(found->second.first, found->second.second ? 2 : 1, false);
    }
  }

  /// Each after its operands, and otherwise in their old order.
  std::vector<NodeId> live_nodes() const {
    std::vector<NodeId> roots;
    for (const InputPort& port : graph_.inputs) {
      roots.push_back(port.node);
    }
    for (const OutputPort& port : graph_.outputs) {
      roots.push_back(port.node);
    }
    std::vector<bool> is_live(graph_.nodes.size());
    for (const NodeId id : reached_from(roots)) {
      is_live[id] = true;
    }

    roots.clear();
    for (NodeId id = 0; id < std::ssize(users_); ++id) {
      if (is_live[standing_for_[id]]) {
        roots.push_back(id);
      }
    }
    return reached_from(roots);
  }

  /// In the order in which a depth-first search finishes them.
  std::vector<NodeId> reached_from(const std::vector<NodeId>& roots) const {
    std::vector<NodeId> order;
    std::vector<bool> is_seen(graph_.nodes.size());
    std::vector<std::pair<NodeId, std::size_t>> path;
    const auto enter = [&](NodeId id) {
      if (id = standing_for_[id]; !is_seen[id]) {
        is_seen[id] = true;
        path.emplace_back(id, 0);
      }
    };
    for (const NodeId root : roots) {
      for (enter(root); !path.empty();) {
        const auto [id, next] = path.back();
        ++path.back().second;
        if (next < at(id).operands.size()) {
          enter(at(id).operands[next]);
        } else {
          order.push_back(id);
          path.pop_back();
        }
      }
    }
    return order;
  }

  /// Drops the candidates whose scores would be stored anyway, and those that need their own
  /// results. What one gives back may be another's scores.
  void keep_the_sound() {
    std::vector<bool> live;
    bool has_cycle = false;
    const auto is_unsound = [&](const Candidate& candidate) {
      const auto is_live = [&](NodeId id) -> bool { return live[id]; };
      const bool fails = std::ranges::any_of(candidate.patterns[0].products, is_live) ||
                         (has_cycle && needs_itself(candidate));
      if (fails) {
        refuse(candidate, "attention stores its scores, since something else reads them");
      }
      return fails;
    };

    do {
      standing_for_.resize(graph_.nodes.size());
      std::iota(standing_for_.begin(), standing_for_.end(), 0);
      for (const Candidate& candidate : candidates_) {
        for (const auto& [old, replacement] : candidate.replacements) {
          standing_for_[old] = replacement;
        }
      }
      live.assign(graph_.nodes.size(), false);
      has_cycle = false;
      for (const NodeId id : live_nodes()) {
        for (const NodeId operand : at(id).operands) {
          has_cycle = has_cycle || !live[standing_for_[operand]];
        }
        live[id] = true;
      }
    } while (std::erase_if(candidates_, is_unsound) != 0);

    for (const Candidate& candidate : candidates_) {
      const auto is_read = [&](const auto& replaced) {
        return at(replaced.first).template as<Reduce>() != nullptr && live[replaced.second];
      };
      if (candidate.patterns[0].softmax && std::ranges::none_of(candidate.replacements, is_read)) {
        drop_statistics(graph_.nodes[candidate.node]);
      }
    }
  }

  bool needs_itself(const Candidate& candidate) const {
    return std::ranges::count(reached_from(at(candidate.node).operands), candidate.node) != 0;
  }

  static void drop_statistics(Node& node) {
    AttentionOperation operation = *node.as<Attention>()->operation;
    operation.layout.softmax->has_statistics = false;
    node.operation = Attention{std::make_shared<const AttentionOperation>(std::move(operation))};
    node.results.resize(1);
  }

  Graph graph_;
  const std::int64_t largest_head_;
  /// Of the nodes that the graph came with.
  const std::vector<std::optional<NodeId>> users_;
  Narrower narrower_{graph_.nodes};

  /// By the scores: each reduction of them, and whether it is the total.
  std::multimap<NodeId, std::pair<NodeId, bool>> statistics_;
  /// By a product, and whether the weights are transposed: the first candidate that has it.
  std::map<std::pair<NodeId, bool>, std::size_t> by_product_;
  std::vector<Candidate> candidates_;
  std::vector<NodeId> standing_for_;
  std::map<NodeId, Refusal> refusals_;
};

}  // namespace
}  // namespace attention

Graph find_attention(Graph graph, std::int64_t largest_head) {
  return attention::Finder(std::move(graph), largest_head).rewritten();
}

std::map<NodeId, std::string_view> unfused_attention(Graph graph, std::int64_t largest_head) {
  return attention::Finder(std::move(graph), largest_head).refusals();
}

}  // namespace braze::graph
