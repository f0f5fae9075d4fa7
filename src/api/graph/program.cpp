// Making, saving and explaining programs, and what they say of themselves.
#include <algorithm>
#include <deque>

#include "api/graph/graph_access.h"
#include "api/graph/operation.h"
#include "api/graph/port_names.h"
#include "api/graph/program_state.h"
#include "api/jit/access.h"
#include "base/error.h"
#include "braze/explain.h"
#include "drivers/cpu/llvm_compiler.h"
#include "drivers/cuda/nvrtc_compiler.h"
#include "drivers/hip/hiprtc_compiler.h"
#include "graph/shape.h"
#include "inspect/inspect.h"
#include "model/save.h"

namespace braze {
namespace {

constexpr std::size_t most_remembered_selections = 16;

model::Ranges ranges_of(const std::map<std::string, DimRange>& dims) {
  model::Ranges ranges;
  for (const auto& [name, range] : dims) {
    ranges[name] = graph::checked_symbol(name, {range.min, range.max}, range.multiple_of);
  }
  return ranges;
}

model::OpenOptions unwrap(const LoadOptions& options) {
  for (const auto& [name, range] : options.dims) {
    if (range.min < 0) {
      fail_argument("the size '{}' cannot be as low as {}", name, range.min);
    }
  }
  graph::Settings settings{ranges_of(options.dims)};
  std::ranges::transform(options.operations, std::back_inserter(settings.operations), define);
  return {std::move(settings), options.precision};
}

Program start(const model::Opened& opened, const Device& device) {
  return make_program(opened.source, device, first_plans(opened, Access::context(device).device()));
}

std::unique_ptr<device::Compiler> compiler_for(const device::Target& target) {
  if (target.is_cpu()) {
    return std::make_unique<cpu::LlvmCompiler>(target);
  }
  if (target.dialect == device::Dialect::cuda) {
    return cuda::make_nvrtc_compiler(target);
  }
  return target.dialect == device::Dialect::hip ? hip::make_hiprtc_compiler(target) : nullptr;
}

Port wrap(const plan::Port& port) {
  return {port.name, port.type, port.shape};
}

BundleSummary wrap(const model::BundleContents& contents) {
  return {contents.plans, contents.binaries, contents.bytes, contents.unplanned};
}

void check_selected(const std::vector<std::string>& names, const std::vector<Port>& ports,
                    std::string_view what) {
  for (const std::string& name : names) {
    check_port_name(name, ports, what);
    if (std::ranges::count(names, name) > 1) {
      fail_argument("the {} '{}' is selected twice", what, name);
    }
  }
}

}  // namespace

Program make_program(const std::shared_ptr<const model::Source>& source, const Device& device,
                     model::Plans plans) {
  return Program(
      std::make_shared<Program::State>(source, Access::context(device), std::move(plans)));
}

Program make_program(const std::shared_ptr<const model::Source>& source, const Device& device) {
  return make_program(source, device,
                      likely_plans(*source, Access::context(device).device().target()));
}

Program make_program(const graph::Graph& graph, const Device& device) {
  return make_program(model::source_of(graph), device);
}

Program compile(const Graph& graph, const Device& device) {
  return compile(graph, device, options());
}

Program compile(const Graph& graph, const Device& device, const Options& options) {
  const std::shared_ptr<const model::Source> source = model::source_of(GraphAccess::finish(graph));
  jit::Context& context = Access::context(device);
  return Program(std::make_shared<Program::State>(
      source, context, likely_plans(*source, context.device().target()), nullptr, options));
}

Program load(const std::string& path, const Device& device, const LoadOptions& options) {
  return start(model::open_file(path, unwrap(options)), device);
}

Program load_from_memory(std::string bytes, const Device& device, const LoadOptions& options) {
  return start(model::open_memory(std::move(bytes), unwrap(options)), device);
}

Program Program::select(const Selection& selection) const {
  const std::scoped_lock lock(state_->selecting);
  auto& known = state_->selections;
  const auto found = std::ranges::find(known, selection, &std::pair<Selection, Program>::first);
  if (found != known.end()) {
    std::rotate(found, found + 1, known.end());
    return known.back().second;
  }

  check_selected(selection.outputs, outputs(), "output");
  check_selected(selection.overrides, metadata().overridable, "overridable input");
  const std::shared_ptr<const model::Source> source = model::select(*state_->source, selection);
  const Program program(std::make_shared<State>(
      source, state_->context(), likely_plans(*source, state_->context().device().target()),
      state_.get()));
  if (known.size() == most_remembered_selections) {
    known.erase(known.begin());
  }
  return known.emplace_back(selection, program).second;
}

void Program::set_threads(int count) const {
  if (count < 0) {
    fail_argument("a program cannot have {} threads", count);
  }
  state_->threads() = count;
}

int Program::threads() const {
  return state_->threads();
}

Metadata Program::metadata() const {
  const Metadata* own = state_->source->metadata();
  return own != nullptr ? *own : Metadata{.inputs = inputs(), .outputs = outputs()};
}

std::vector<Port> Program::inputs() const {
  std::vector<Port> ports;
  for (const plan::Input& input : state_->inputs()) {
    ports.push_back(wrap(model::port_of(input.name, input.type, input.shape)));
  }
  return ports;
}

std::vector<Port> Program::outputs() const {
  std::vector<Port> ports;
  for (const plan::Port& output : state_->outputs()) {
    ports.push_back(wrap(output));
  }
  return ports;
}

Device Program::device() const {
  return Access::device(state_->context());
}

std::size_t Program::operation_count() const {
  return state_->source->operation_count();
}

std::size_t Program::kernel_count() const {
  return state_->kernel_count();
}

void Program::warm_up(const std::map<std::string, DimRange>& dims) const {
  model::warm_up(*state_, ranges_of(dims));
}

BundleSummary Program::save(const std::string& path, const Progress& progress) const {
  device::Device& device = state_->context().device();
  // A plug-in may speak HIP too, but only its own compiler knows what its binaries need.
  const bool travels = device.target().is_cpu() || device.name().starts_with("cuda:") ||
                       device.name().starts_with("hip:");
  return wrap(model::save(*state_, {path, [&] { return &device.compiler(); },
                                    travels ? "" : device.compiler().identity(), progress}));
}

BundleSummary compile_bundle(const std::string& model, const std::string& target,
                             const std::string& path, const LoadOptions& load_options,
                             const Progress& progress) {
  device::Target named = device::named_target(target);
  if (const int threads = options().threads; named.is_cpu() && threads > 0) {
    named.compute_units = threads;
  }
  const std::unique_ptr<device::Compiler> compiler = compiler_for(named);
  return wrap(model::save(model::open_file(model, unwrap(load_options)).source, named,
                          {path, [&] { return compiler.get(); }, "", progress}));
}

Explanation explain(const Program& program, const ExplainOptions& options) {
  const Program::State& state = ProgramAccess::state(program);
  inspect::Options unwrapped{std::nullopt, options.sources, options.profile, options.check,
                             options.earlier};
  std::vector<Tensor> copies;
  std::deque<std::vector<std::int64_t>> values;
  std::vector<runtime::Argument> arguments;
  if (options.inputs) {
    for (const Tensor& given : in_order(*options.inputs, state.inputs())) {
      const bool holds_sizes = !state.inputs()[arguments.size()].values.empty();
      arguments.push_back(
          {&Access::state(copies.emplace_back(given.copy_to(program.device()))),
           holds_sizes ? values.emplace_back(sizes_in(given)) : values.emplace_back()});
    }
    unwrapped.inputs = arguments;
  }
  return inspect::explain(state, unwrapped);
}

}  // namespace braze
