#include "graph/passes/rebuild.h"

#include "graph/views.h"

namespace braze::graph {

NodeId under_views(const std::vector<Node>& nodes, NodeId id) {
  while (is_view(nodes[id])) {
    id = nodes[id].operands[0];
  }
  return id;
}

OldProvenance::OldProvenance(const Node& old, const std::vector<Node>& nodes)
    : provenance_(old.provenance), was_view_(is_view(old)), first_new_(nodes.size()) {}

void OldProvenance::pass_on(std::vector<Node>& nodes, NodeId replacement) const {
  if (provenance_.empty()) {
    return;
  }
  // A view of new work is computed by the work's readers, which have no part in the old node.
  for (Node& node : std::span(nodes).subspan(first_new_)) {
    if (node.provenance.empty() && (was_view_ || !is_view(node))) {
      node.provenance = provenance_;
    }
  }
  if (was_view_) {
    return;
  }
  if (Node& worker = nodes[under_views(nodes, replacement)]; !worker.operands.empty()) {
    worker.provenance.add(provenance_);
  }
}

}  // namespace braze::graph
