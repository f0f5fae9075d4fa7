#include "api/graph/each_variant.h"

#include <mutex>
#include <random>
#include <set>

#include "api/graph/program_state.h"
#include "base/dtype.h"
#include "base/format.h"
#include "compiler/compile.h"
#include "symbolic/tape.h"

namespace braze::testing {
namespace {

using Expectations = std::map<std::string, reference::Expected>;

/// A tensor with poison on both sides.
class Guarded {
 public:
  /// `like` gives the elements too if it `is_read`.
  Guarded(const Device& device, const reference::Array& like, bool is_read, bool is_shifted)
      : before_(margin + (is_shifted ? size_of(like.type) : 0), poison),
        whole_(upload(
            device, before_ +
                        (is_read ? like.to_bytes()
                                 : std::string(like.elements.size() * size_of(like.type), poison)) +
                        before_)),
        tensor_(Access::tensor(
            {{like.type, like.shape, dense_strides(like.shape), Access::state(whole_).buffer,
              Access::state(whole_).offset + before_.size()},
             whole_.stream()})) {}

  const Tensor& tensor() const { return tensor_; }

  bool margins_are_intact() const {
    std::string bytes(whole_.byte_count(), 0);
    whole_.read(bytes.data());
    return bytes.starts_with(before_) && bytes.ends_with(before_);
  }

 private:
  /// Two of the widest vectors.
  static constexpr std::size_t margin = 128;

  static Tensor upload(const Device& device, const std::string& bytes) {
    return Tensor::from_host(device, u8, {std::ssize(bytes)}, bytes.data());
  }

  std::string before_;
  Tensor whole_;
  Tensor tensor_;
};

/// One call, which any program of its graph may be given.
class Trial {
 public:
  Trial(const graph::Graph& graph, const Device& device, const reference::Arrays& inputs,
        const Memory& memory)
      : graph_(graph),
        inputs_(inputs),
        memory_(memory),
        expected_(reference::expected_outputs(graph, inputs)) {
    for (const graph::InputPort& port : graph.inputs) {
      const auto lay = memory.lays.find(port.name);
      tensors_.push_back(to_tensor(device, inputs.at(port.name),
                                   lay != memory.lays.end() ? lay->second : Lay::dense));
    }
  }

  std::string fault_of(const Program& program) const {
    const Device device = program.device();
    std::vector<Tensor> arguments = tensors_;
    std::vector<bool> is_taken(arguments.size(), !memory_.in_place);
    std::vector<Guarded> outputs;
    std::vector<std::optional<Tensor>> supplied;
    for (const graph::OutputPort& port : graph_.outputs) {
      const reference::Array& result = expected_.at(port.name).values;
      const std::optional<std::size_t> input = take_input_like(result, is_taken);
      outputs.emplace_back(device, input ? inputs_.at(graph_.inputs[*input].name) : result,
                           input.has_value(), memory_.shifts_outputs);
      supplied.emplace_back(outputs.back().tensor());
      if (input) {
        arguments[*input] = outputs.back().tensor();
      }
    }

    const auto poisoned = [&](DType type, const Extents& shape) {
      const std::string bytes(
          reference::element_count({shape.begin(), shape.end()}) * size_of(type), poison);
      return Tensor::from_host(device, type, shape, bytes.data());
    };
    program.call(arguments, {.outputs = supplied, .allocate = poisoned});

    reference::Arrays results;
    for (const Guarded& output : outputs) {
      const std::string& name = graph_.outputs[results.size()].name;
      results[name] = to_array(output.tensor());
      if (!output.margins_are_intact()) {
        return format("memory beside output '{}' was written", name);
      }
    }
    return reference::explain_mismatch(expected_, results);
  }

 private:
  std::optional<std::size_t> take_input_like(const reference::Array& result,
                                             std::vector<bool>& is_taken) const {
    for (std::size_t port = 0; port < is_taken.size(); ++port) {
      const reference::Array& input = inputs_.at(graph_.inputs[port].name);
      if (!is_taken[port] && input.type == result.type && input.shape == result.shape) {
        is_taken[port] = true;
        return port;
      }
    }
    return std::nullopt;
  }

  const graph::Graph& graph_;
  const reference::Arrays& inputs_;
  const Memory& memory_;
  Expectations expected_;
  std::vector<Tensor> tensors_;
};

/// The others' last variants are general, and cannot be done without.
bool is_shortcut(const plan::Plan& plan, int kernel) {
  return std::ranges::any_of(plan.steps, [&](const plan::Step& step) {
    return step.kernel == kernel && step.replaces != 0;
  });
}

}  // namespace

/// A plan that writes each variant once, and notes which of them a program asks for.
struct EachVariant::Planned {
  /// A kernel, and one of its variants.
  using VariantPosition = std::pair<int, int>;

  explicit Planned(plan::Compiled compiled) : compiled(std::move(compiled)) {}

  std::optional<plan::Code> code(int kernel, int variant) {
    const std::scoped_lock lock(mutex);
    const VariantPosition place(kernel, variant);
    asked.insert(place);
    if (!written.contains(place)) {
      written.emplace(place, compiled.code(kernel, variant));
    }
    if (!written[place]) {
      asked.erase(place);
    }
    return written[place];
  }

  const std::string& name(const VariantPosition& place) const {
    return compiled.plan.kernels[place.first].variants[place.second].name;
  }

  /// Steps that share a kernel may have run different variants. Each gets its turn at them all if
  /// only the best one goes. Returns whether any did.
  bool strike_out_the_best(plan::Plan& plan) const {
    std::set<int> struck;
    for (const auto& [kernel, variant] : asked) {
      std::vector<plan::Variant>& variants = plan.kernels[kernel].variants;
      if ((variant + 1 < std::ssize(variants) || is_shortcut(plan, kernel)) &&
          struck.insert(kernel).second) {
        variants[variant].condition = 0;
      }
    }
    return !struck.empty();
  }

  const plan::Compiled compiled;
  std::mutex mutex;
  std::map<VariantPosition, std::optional<plan::Code>> written;
  std::set<VariantPosition> asked;
};

std::string to_string(const Memory& memory) {
  constexpr std::array names = {"dense", "shifted", "scattered", "sliced", "reversed"};
  std::string text = memory.shifts_outputs ? "outputs shifted" : "outputs aligned";
  text += memory.in_place ? " and in place" : "";
  for (const auto& [name, lay] : memory.lays) {
    text += format(", {} {}", name, names.at(static_cast<std::size_t>(lay)));
  }
  return text;
}

reference::Arrays inputs_for(const graph::Graph& graph, std::int64_t size) {
  std::mt19937 random(size);
  reference::Arrays inputs;
  for (const graph::InputPort& port : graph.inputs) {
    reference::Sizes shape;
    for (const sym::Expr& extent : port.shape) {
      shape.push_back(extent.constant().value_or(size));
    }
    const DType type = graph[port.node].type;
    inputs[port.name] = noise(type, shape);
    if (is_byte(type)) {
      for (reference::Element& element : inputs[port.name].elements) {
        element = reference::Element::from_scalar(Scalar::from_integer(type, random()));
      }
    }
  }
  return inputs;
}

std::string family_of(const std::string& variant) {
  const bool has_tiling = std::isdigit(static_cast<unsigned char>(variant.back())) != 0;
  return has_tiling ? variant.substr(0, variant.rfind(' ')) : variant;
}

EachVariant::Planner EachVariant::planner_for(const device::Target& target) {
  return [target](const graph::Graph& graph, const graph::Sample* sample) {
    return compiler::compile(graph, sample, target, reference::evaluate);
  };
}

EachVariant::EachVariant(graph::Graph graph, Device device, Planner planner)
    : source_(model::source_of(std::move(graph))), device_(device), planner_(std::move(planner)) {}

/// As a program does, it starts with the likely plan and keeps to any whose guards hold.
std::shared_ptr<EachVariant::Planned> EachVariant::plan_for(const graph::Sample& sample) {
  if (plans_.empty()) {
    plans_.push_back(std::make_shared<Planned>(planner_(source_->signature(), nullptr)));
  }
  for (const auto& planned : plans_) {
    if (sym::evaluate(all_of(planned->compiled.plan.guards), sample) != 0) {
      return planned;
    }
  }
  return plans_.emplace_back(std::make_shared<Planned>(planner_(source_->signature(), &sample)));
}

std::string EachVariant::fault_in(const reference::Arrays& inputs, const Memory& memory) {
  const graph::Graph& graph = source_->signature();
  const Trial trial(graph, device_, inputs, memory);
  std::vector<plan::Port> outputs;
  for (const graph::OutputPort& port : graph.outputs) {
    outputs.push_back({port.name, graph[port.node].type, {}});
  }

  try {
    // After an error, other threads may still be asking it for code.
    const std::shared_ptr<Planned> planned = plan_for(reference::bind_sizes(graph.inputs, inputs));
    plan::Compiled left{planned->compiled.plan, std::bind_front(&Planned::code, planned)};
    do {
      planned->asked.clear();
      const std::string fault =
          trial.fault_of(make_program(source_, device_, {outputs, {left}, {}}));
      if (!fault.empty()) {
        return format("{}, on the variants {}", fault,
                      join(planned->asked, ", ", std::bind_front(&Planned::name, planned)));
      }
    } while (planned->strike_out_the_best(left.plan));
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

std::map<std::string, int> EachVariant::variants_run() const {
  std::map<std::string, int> counts;
  for (const auto& planned : plans_) {
    for (const auto& [place, code] : planned->written) {
      counts[planned->name(place)] += code ? 1 : 0;
    }
  }
  return counts;
}

}  // namespace braze::testing
