// If, Loop and Scan. A region stays open only if its graph had to decide something, or if shapes
// differ from one run of it to another.

#include <algorithm>
#include <functional>

#include "graph/ops/hoisting.h"
#include "onnx/operators/common.h"
#include "onnx/operators/ragged.h"
#include "onnx/region_builder.h"

namespace braze::onnx {
namespace {

using graph::RegionPointer;

void check_ports(const GraphProto& body, std::size_t inputs, std::size_t least_outputs) {
  if (body.inputs.size() != inputs || body.outputs.size() < least_outputs) {
    fail_argument("its graph has {} inputs and {} outputs, and needs {} and {}", body.inputs.size(),
                  body.outputs.size(), inputs, least_outputs);
  }
}

Expr only_integer(const Call& call, std::size_t index, std::string_view what) {
  const Value x = call[index];
  if (is_float(x.type()) || graph::constant_count(x.shape()).value_or(1) != 1) {
    fail_argument("its {} is {} {}, and must be one integer or boolean", what, x.type(),
                  graph::shape_text(x.shape()));
  }
  return call.input_size(index);
}

/// A node may leave out the last outputs of its graph.
Names outputs_of(const GraphProto& body, std::size_t first, std::size_t end) {
  const Names names = output_names(body);
  return {names.begin() + static_cast<std::ptrdiff_t>(first),
          names.begin() + static_cast<std::ptrdiff_t>(end)};
}

RegionBuilder::Body importing(const GraphProto& body, const Names& outputs) {
  return [&body, outputs](Importer& importer) { return importer.import_graph(body, outputs); };
}

/// Makes unknown each size in which the other differs. False if its type or rank does.
bool widen_to(graph::TensorType& type, const graph::TensorType& other) {
  if (type.type != other.type || type.shape.size() != other.shape.size()) {
    return false;
  }
  for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
    type.shape[axis] = type.shape[axis] == other.shape[axis] ? type.shape[axis] : unknown_size;
  }
  return true;
}

Values branch_on_data(const Call& call, const Expr& condition) {
  const std::size_t count = call.output_count();
  RegionBuilder regions(call.importer());
  const GraphProto* bodies[] = {&call.body("then_branch"), &call.body("else_branch")};
  for (const GraphProto* body : bodies) {
    check_ports(*body, 0, count);
    regions.share_all(*body);
  }
  const auto import_side = [&](const GraphProto& body) {
    const Names outputs = outputs_of(body, 0, count);
    return regions.finish(outputs, importing(body, outputs), /*may_be_skipped=*/true);
  };
  RegionPointer then = import_side(*bodies[0]);
  RegionPointer otherwise = import_side(*bodies[1]);

  Types results = regions.results_of(then->has_likely_case() ? *then : *otherwise, count);
  const Types others = regions.results_of(otherwise->has_likely_case() ? *otherwise : *then, count);
  bool ranks_agree = true;
  for (std::size_t i = 0; i < count; ++i) {
    ranks_agree &= widen_to(results[i], others[i]);
  }
  if (const RegionPointer first = closed(*then), second = closed(*otherwise);
      ranks_agree && first && second) {
    then = first;
    otherwise = second;
  }
  return call.builder().branch(condition, then, otherwise, regions.operands(),
                               regions.named(results));
}

/// A condition that is known when the call starts chooses the branch under a guard.
Values branch(const Call& call) {
  const Expr condition = sym::not_equal(only_integer(call, 0, "condition"), 0);
  if (call.builder().conditions().is_late(condition)) {
    return branch_on_data(call, condition);
  }
  const GraphProto& body = call.body(call.decide(condition) ? "then_branch" : "else_branch");
  check_ports(body, 0, call.output_count());
  return call.importer().import_graph(body, outputs_of(body, 0, call.output_count()));
}

/// With 0 for each size that the file does not give.
graph::TensorType declared_collection(const ValueInfo& output, DType otherwise) {
  graph::TensorType type = {find_element_type(output.type).value_or(otherwise), {0}};
  for (const Dimension& dimension : output.shape.value_or(std::vector<Dimension>())) {
    type.shape.emplace_back(dimension.size.value_or(0));
  }
  return type;
}

/// `collected` is what the file says of the body's last outputs. With `follows_file`, it gives the
/// shapes of empty collections, whatever the body would.
Values repeat(const Call& call, graph::Loop loop, const RegionBuilder& regions, RegionPointer body,
              std::span<const ValueInfo> collected, bool follows_file) {
  graph::Conditions& conditions = call.builder().conditions();
  Types results = regions.results_of(*body, loop.carried + collected.size());
  bool is_steady = true;
  for (std::size_t i = 0; i < loop.carried; ++i) {
    const Value first = regions.operands()[i];
    const Shape shape = conditions.simplify(first.shape());
    is_steady &= widen_to(results[i], {first.type(), shape}) && results[i].shape == shape;
  }

  for (const ValueInfo& output : collected) {
    graph::TensorType& result = results[loop.carried + loop.empty.size()];
    const bool is_joined = loop.empty.size() + loop.joined >= collected.size();
    if (!is_joined || result.shape.empty()) {
      result.shape.insert(result.shape.begin(), 1);
    }
    Expr& rows = result.shape[0];
    rows =
        loop.is_conditional || rows == unknown_size ? unknown_size : rows * sym::max(loop.steps, 0);

    graph::TensorType empty = result;
    std::ranges::replace(empty.shape, Expr(unknown_size), Expr(0));
    empty.shape[0] = 0;
    if (!body->has_likely_case() ||
        (follows_file && !is_joined && !conditions.proves(sym::less(0, loop.steps)))) {
      const graph::TensorType declared = declared_collection(output, empty.type);
      is_steady &= declared.type == empty.type && declared.shape == empty.shape;
      empty = declared;
    }
    loop.empty.push_back(std::move(empty));
  }

  Values operands = regions.operands();
  if (const RegionPointer exact = is_steady ? closed(*body) : nullptr) {
    body = exact;
    hoist_matmuls(loop, body, operands);
  }
  return call.builder().loop(std::move(loop), body, operands, regions.named(results));
}

bool keeps_truth(const NodeProto& node) {
  const auto to = node.attributes.find("to");
  const bool casts = node.op == "Cast" && to != node.attributes.end() &&
                     to->second.integers == Integers{element_code(boolean)};
  return node.inputs.size() == 1 && (casts || node.op == "Identity");
}

/// Whether the body's condition is the one that let it run, or else a constant that is true.
bool never_stops(const Call& call, const GraphProto& body) {
  Importer& importer = call.importer();
  const Uses& uses = importer.contents().uses_of(body);
  std::string name = body.outputs[0].name;
  for (std::size_t before = body.nodes.size(); uses.last_definition.contains(name);) {
    const std::size_t position = uses.last_definition.at(name);
    const NodeProto& node = body.nodes[position];
    if (position >= std::exchange(before, position) || !keeps_truth(node)) {
      return false;
    }
    name = node.inputs[0];
  }
  return name == body.inputs[1].name ||
         (std::ranges::binary_search(uses.free, name) &&
          call.known().expressions(importer.lookup(name)) == Shape{1});
}

Values loop(const Call& call) {
  const GraphProto& body = call.body("body");
  const std::size_t carried = std::max<std::size_t>(call.input_count(), 2) - 2;
  const std::size_t count = std::max(carried, call.output_count());
  check_ports(body, 2 + carried, 1 + count);
  if (!call.has_input(0) && !call.has_input(1)) {
    fail_argument("it has neither a trip count nor a condition, and would never end");
  }

  graph::Loop loop;
  // The attribute is without_sequences'.
  loop.joined = std::min<std::size_t>(call.integer("joined", 0), count - carried);
  loop.steps = call.has_input(0) ? only_integer(call, 0, "trip count") : INT64_MAX;
  if (call.has_input(1)) {
    loop.steps = select(not_equal(only_integer(call, 1, "condition"), 0), loop.steps, 0);
    loop.is_conditional = !never_stops(call, body);
  }

  if (carried == 0 && count == 1 && loop.joined == 0 && !loop.is_conditional) {
    if (const std::optional<Value> bags = reduced_bags(call, sym::max(loop.steps, 0))) {
      return {*bags};
    }
  }

  RegionBuilder regions(call.importer());
  for (std::size_t i = 0; i < carried; ++i) {
    regions.pass_loosely(body.inputs[2 + i].name, call[2 + i]);
  }

  // As a size, the step's number gives each step a launch list of its own. So unless the body needs
  // it as one, it is carried.
  const ValueInfo& counter = body.inputs[0];
  const Shape counter_shape(counter.shape && counter.shape->size() == 1 ? 1 : 0, 1);
  const bool is_size = holds_sizes(body, counter.name, i64);
  const bool is_carried =
      !is_size && (call.importer().contents().uses_of(body).last_read.contains(counter.name) ||
                   std::ranges::count(body.outputs, counter.name, &ValueInfo::name) != 0);
  if (is_size) {
    loop.counter = regions.count(counter.name, counter_shape);
  } else if (is_carried) {
    regions.pass(counter.name, filled(call.builder(), 0, i64, counter_shape), counter_shape);
  }
  loop.carried = carried + (is_carried ? 1 : 0);
  regions.fill(body.inputs[1].name, boolean, Shape(call.has_input(1) ? call[1].rank() : 0, 1), 1);
  regions.share_all(body);

  Names outputs = outputs_of(body, loop.is_conditional ? 0 : 1, 1 + count);
  RegionBuilder::Body step = importing(body, outputs);
  if (is_carried) {
    const auto position = static_cast<std::ptrdiff_t>(carried + (loop.is_conditional ? 1 : 0));
    outputs.insert(outputs.begin() + position, "next " + counter.name);
    step = [step, position, name = counter.name](Importer& importer) {
      const Value next = importer.lookup(name) + 1;
      Values values = step(importer);
      values.insert(values.begin() + position, next);
      return values;
    };
  }

  Values results = repeat(call, loop, regions, regions.finish(outputs, step),
                          std::span(body.outputs).subspan(1 + carried, count - carried),
                          /*follows_file=*/true);
  if (is_carried) {
    results.erase(results.begin() + static_cast<std::ptrdiff_t>(carried));
  }
  return results;
}

/// The axis along which a Scan's input or output has its steps, and whether they go backwards.
struct Sequence {
  std::int64_t axis;
  bool is_reversed;

  Value steps_first(Value x) const {
    const Value steps = move_axis(x, graph::checked_axis("scan_input_axes", axis, x.rank()), 0);
    return is_reversed ? call_op("flip", {steps, 0}) : steps;
  }

  Value steps_in_place(Value x) const {
    return move_axis(is_reversed ? call_op("flip", {x, 0}) : x, 0,
                     graph::checked_axis("scan_output_axes", axis, x.rank()));
  }
};

Sequence sequence_of(const Call& call, std::string_view side, std::size_t index) {
  const auto entry = [&](std::string_view list) -> std::int64_t {
    const std::string name = format("scan_{}_{}", side, list);
    const Integers& values = call.integers(name);
    if (!values.empty() && index >= values.size()) {
      fail_argument("the attribute '{}' has only {} values", name, values.size());
    }
    return values.empty() ? 0 : values[index];
  };
  return {entry("axes"), entry("directions") != 0};
}

Value scan_output(const Call& call, const Sequence& sequence, Value x) {
  if (sequence.axis == 0 && !sequence.is_reversed) {
    return x;
  }
  if (!is_open(x)) {
    return sequence.steps_in_place(x);
  }
  RegionBuilder regions(call.importer());
  regions.pass_loosely("steps", x);
  const RegionPointer region = regions.finish({"sequence"}, [sequence](Importer& importer) {
    return Values{sequence.steps_in_place(importer.lookup("steps"))};
  });
  return call.builder().call(region, {x}, regions.named(regions.results_of(*region, 1)))[0];
}

Values scan(const Call& call) {
  if (call.version() < 9) {
    fail(ErrorKind::unsupported, "its form before opset 9 is not supported");
  }
  const Integers& scanned = call.integers("num_scan_inputs");
  if (scanned.size() != 1 || scanned[0] < 1 || std::cmp_greater(scanned[0], call.input_count())) {
    fail_argument("it scans [{}] inputs of {}", join(scanned), call.input_count());
  }
  graph::Loop loop;
  loop.scanned = scanned[0];
  loop.carried = call.input_count() - loop.scanned;
  const GraphProto& body = call.body("body");
  const std::size_t count = std::max(loop.carried, call.output_count());
  check_ports(body, call.input_count(), count);

  RegionBuilder regions(call.importer());
  for (std::size_t i = 0; i < loop.carried; ++i) {
    regions.pass_loosely(body.inputs[i].name, call[i]);
  }
  for (std::size_t i = loop.carried; i < call.input_count(); ++i) {
    const Value x = sequence_of(call, "input", i - loop.carried).steps_first(call[i]);
    regions.pass(body.inputs[i].name, x, sizes_of(x, 1, x.rank()));
    const Value first = regions.operands()[loop.carried];
    loop.steps = first.size(0);
    call.require(sym::equal(x.size(0), loop.steps), "the sequences {} and {} differ in length",
                 {first.shape(), x.shape()});
  }
  regions.share_all(body);

  const Names outputs = outputs_of(body, 0, count);
  Values results = repeat(call, loop, regions, regions.finish(outputs, importing(body, outputs)),
                          std::span(body.outputs).subspan(loop.carried, count - loop.carried),
                          /*follows_file=*/false);
  for (std::size_t i = loop.carried; i < count; ++i) {
    results[i] = scan_output(call, sequence_of(call, "output", i - loop.carried), results[i]);
  }
  return results;
}

/// With no optional types, an input is either a tensor or left out.
Value optional_has_element(const Call& call) {
  return filled(call.builder(), call.has_input(0) ? 1 : 0, boolean);
}

}  // namespace

Operators control_operators() {
  return {
      {"If", branch, {0}},
      {"Loop", loop, {0, 1}},
      {"OptionalGetElement", [](const Call& call) { return call[0]; }},
      {"OptionalHasElement", optional_has_element},
      {"Scan", scan},
  };
}

}  // namespace braze::onnx
