// Passes from graph to graph. Each keeps the ports, in order, and takes time near linear.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string_view>

#include "graph/graph.h"

namespace braze::graph {

/// Fusion needs to know which sizes are equal, and a graph from the builder leaves that to the
/// call. This decides each broadcast and each select in a shape as the sample has it (with none,
/// or where it allows: that the sizes are equal), records that as guards, and simplifies every
/// shape under the guards and requirements. Then equal sizes are the same expression, and each size
/// of a Broadcast's operand is the result's or the constant 1.
///
/// The new guards hold for the sample. If it breaks a requirement, the result computes nothing: it
/// has that requirement, and guards that admit only calls that break it. If, with no sample, the
/// likely answers contradict each other, the result likewise computes nothing and admits no call.
Graph specialize(Graph graph, const Sample* sample);

/// Gives the dense elements of the only output of a graph that has no inputs, or throws an Error.
using Evaluator = std::function<SharedBytes(const Graph&)>;

/// Folds small constants, merges views and common subexpressions, moves transposes into matmuls,
/// applies the identities that IEEE allows, and removes dead code.
Graph simplify(Graph graph, const Evaluator& evaluate);

/// A convolution with one channel and few filters in each group becomes a Window.
Graph form_windows(Graph graph);

/// Channels come last in a convolution and second in most models, so each convolution lies between
/// two transposes. This moves those down past the operations that work in either layout, until they
/// cancel. A Window over data whose channels have never been last takes each as a plane instead.
/// Its padding must be a constant, unless the target `masks_lanes` in a load.
Graph carry_layouts(Graph graph, bool masks_lanes);

/// The type, i8 or u8, that activations had best have beside weights of one.
using OperandType = std::function<DType(DType weights, DType given)>;

/// A matmul or a convolution of dequantised 8-bit tensors becomes a widening one of their codes,
/// with the zero points and scales applied to its result. Where only a matmul's constant weights
/// are such, they become a Dequantize. It comes before simplify, which would fold small weights.
Graph form_quantized_contractions(Graph graph, const OperandType& operand_type);

/// The constant weights of widening matmuls are stored transposed, with their rows along k.
Graph make_weights_k_major(Graph graph);

/// A matmul of one of these types by constant weights gets operands whose lines are whole vectors:
/// k is padded with zeros, and the weights are transposed if their rows are not whole.
Graph align_matmuls(Graph graph, std::span<const DType> types);

/// A transposed convolution whose stride divides its kernel becomes a plain one and a view.
/// It leaves those with more than `most_filters`.
Graph split_phases(Graph graph, std::int64_t most_filters);

/// A convolution of one of these types with too few channels for a vector gets a copy of its
/// operand in which taps count as channels. With all of them there, as for patches, one tap is
/// left. Other channels that end inside a vector are padded.
Graph unfold_thin_convolutions(Graph graph, std::span<const DType> types);

/// A matmul of one of these types over large pictures, whose channels each picture gates, becomes a
/// batch of matmuls with gated weights.
Graph gate_weights(Graph graph, std::span<const DType> types);

/// Folds constant scales and shifts of a convolution's filters, such as a batch norm, into its
/// weights and one bias, and stores the weights as they will be read. A convolution of one tap
/// becomes a matmul, and a Window takes in the padding of its operand.
Graph fold_convolutions(Graph graph);

/// Views that reorder whole rows move above the norm whose result they alone read.
Graph hoist_row_views(Graph graph);

/// A reduction of a few elements whose results are reduced again becomes pointwise work on slices.
Graph unroll_short_reductions(Graph graph);

/// A reduction of many short runs of neighbours, in a tensor that surely has so many elements,
/// becomes one across the runs and then one along the run that is left.
Graph stage_reductions(Graph graph, std::int64_t least_elements);

using AnchorTest = std::function<bool(const Graph&, NodeId)>;

/// Where the rows of such a matmul's result are reduced, a lookup of one element in each becomes
/// one more reduction.
Graph reduce_row_picks(Graph graph, const AnchorTest& can_reduce);

/// Matmuls of one matrix with several constants become one, as do their constant biases.
Graph merge_matmuls(const Graph& graph, std::span<const DType> types);

/// Replaces matmuls on both sides of a softmax by an Attention, as it does those on both sides of a
/// formula with an exponential, which its gradients are. Its heads have constant sizes, and a
/// row's results together are no larger than the largest head.
Graph find_attention(Graph graph, std::int64_t largest_head);

/// For people to read: why that leaves a matmul of probabilities and values as it is.
std::map<NodeId, std::string_view> unfused_attention(Graph graph, std::int64_t largest_head);

/// The f32 matmuls and convolutions take and give a 16-bit type instead, between casts.
Graph narrow_matmuls(Graph graph, DType type);

/// Keeps the inputs and what the outputs depend on.
Graph remove_dead_code(Graph graph);

}  // namespace braze::graph
