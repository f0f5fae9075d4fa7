#include "provider.h"

#include <algorithm>
#include <charconv>
#include <span>

#include "api/graph/program_state.h"
#include "base/dtype.h"
#include "base/error.h"
#include "model_writer.h"
#include "onnx/proto.h"

namespace braze::provider {
namespace {

/// Each attempt loads a part again, so after this many a part is given up whole.
constexpr std::size_t most_refused_nodes = 16;

/// For each port, where the value of its name is among a fused node's.
std::vector<std::size_t> positions(const std::vector<Port>& ports,
                                   const std::vector<Ort::ConstValueInfo>& values) {
  std::vector<std::size_t> found;
  for (const Port& port : ports) {
    found.push_back(std::ranges::find(values, port.name, &Ort::ConstValueInfo::GetName) -
                    values.begin());
    if (found.back() == values.size()) {
      fail(ErrorKind::internal, "onnxruntime's fused node lacks '{}'", port.name);
    }
  }
  return found;
}

/// What onnxruntime runs in place of a part.
class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(Program program, Ort::ConstNode node)
      : OrtNodeComputeInfo{.ort_version_supported = ORT_API_VERSION},
        program_(std::move(program)),
        inputs_(positions(program_.inputs(), node.GetInputs())),
        outputs_(positions(program_.outputs(), node.GetOutputs())) {
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* self, void* /*state*/, OrtKernelContext* context) {
      return guarded([&] { static_cast<FusedNode*>(self)->run(Ort::KernelContext(context)); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void* /*state*/) {};
  }

 private:
  void run(const Ort::KernelContext& context) const {
    std::vector<Tensor> arguments;
    for (const std::size_t position : inputs_) {
      const Ort::ConstValue value = context.GetInput(position);
      const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
      arguments.push_back(Tensor::wrap(host_, onnx::element_type(type.GetElementType()),
                                       Extents(type.GetShape()),
                                       const_cast<void*>(value.GetTensorRawData())));
    }

    const std::vector<Tensor> results = program_.call(arguments);
    for (std::size_t port = 0; port < results.size(); ++port) {
      const Extents& shape = results[port].shape();
      results[port].read(context.GetOutput(outputs_[port], std::vector(shape.begin(), shape.end()))
                             .GetTensorMutableRawData());
    }
  }

  const Device host_ = Device::open("cpu");
  const Program program_;
  const std::vector<std::size_t> inputs_;
  const std::vector<std::size_t> outputs_;
};

/// As an error of the importer has it.
bool is_named_in(Ort::ConstNode node, std::string_view message) {
  const Ort::ConstValueInfo first = node.GetOutputs().at(0);
  const std::string name =
      node.GetName().empty() && first != nullptr ? first.GetName() : node.GetName();
  return message.find("node '" + name + "' (") != std::string_view::npos;
}

}  // namespace

Settings::Settings(Ort::ConstSessionOptions options) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(options, &entries));
  constexpr std::string_view prefix = "ep.brazeexecutionprovider.";
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key.starts_with(prefix)) {
      set(key.substr(prefix.size()), value);
    }
  }
}

void Settings::set(const std::string& name, const std::string& value) {
  if (name == "device") {
    device = value;
  } else if (name == "precision") {
    if (value != "f16" && value != "bf16") {
      fail_argument("Braze's option 'precision' is f16 or bf16, not '{}'", value);
    }
    precision = parse_dtype(value);
  } else if (name == "threads") {
    const char* const end = value.data() + value.size();
    const auto [last, error] = std::from_chars(value.data(), end, threads);
    if (error != std::errc() || last != end || threads < 0) {
      fail_argument("Braze's option 'threads' is a number from 0 on, not '{}'", value);
    }
  } else {
    fail_argument("Braze has no option '{}'; it has device, precision and threads", name);
  }
}

Provider::Provider(Ort::ConstSessionOptions options, const OrtLogger* logger)
    : OrtEp{.ort_version_supported = ORT_API_VERSION},
      settings_(options),
      device_(settings_.device.empty() ? Device::best() : Device::open(settings_.device)),
      logger_(logger) {
  GetName = [](const OrtEp*) noexcept { return provider_name; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph**, const OrtNode** nodes, std::size_t count,
               OrtNodeComputeInfo** results, OrtNode**) noexcept {
    return guarded([&] {
      for (std::size_t i = 0; i < count; ++i) {
        const Ort::ConstNode node(nodes[i]);
        const Program& program =
            static_cast<Provider*>(self)->programs_.at(node.GetOutputs().at(0).GetName());
        results[i] = std::make_unique<FusedNode>(program, node).release();
      }
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** nodes, std::size_t count) noexcept {
    for (OrtNodeComputeInfo* node : std::span(nodes, count)) {
      delete static_cast<FusedNode*>(node);
    }
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) {
  // An If or a Loop is taken whole, or not at all.
  if (graph.GetParentNode() != nullptr) {
    return;
  }

  std::set<std::size_t> refused;
  std::vector<Part> parts;
  const auto loads = [&](const Part& part) {
    const std::vector<std::size_t> faulty = load(graph, part);
    refused.insert(faulty.begin(), faulty.end());
    if (!faulty.empty() && refused.size() > most_refused_nodes) {
      std::ranges::for_each(part.nodes, [&](Ort::ConstNode node) { refused.insert(node.GetId()); });
    }
    return faulty.empty();
  };
  do {
    programs_.clear();
    parts = parts_of(graph, refused);
  } while (!std::ranges::all_of(parts, loads));

  const OrtNodeFusionOptions fusion = {ORT_API_VERSION, /*drop_constant_initializers=*/true};
  for (const Part& part : parts) {
    const std::vector<const OrtNode*> nodes(part.nodes.begin(), part.nodes.end());
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(),
                                                                        nodes.size(), &fusion));
  }
}

std::vector<std::size_t> Provider::load(Ort::ConstGraph graph, const Part& part) {
  std::string cause;
  try {
    auto [bytes, files] = write_model(graph, part);
    const model::Opened opened = model::open_memory(
        std::move(bytes), {.precision = settings_.precision, .external_data = std::move(files)});
    const Program program = make_program(opened.source, device_);
    program.set_threads(settings_.threads);
    for (const Ort::ConstValueInfo& output : part.outputs) {
      programs_.emplace(output.GetName(), program);
    }
    return {};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) {
      throw;
    }
    cause = error.what();
  }

  ORT_CXX_LOG(logger_, ORT_LOGGING_LEVEL_WARNING,
              ("Braze leaves nodes to others: " + cause).c_str());
  const auto named = std::ranges::find_if(
      part.nodes, [&](Ort::ConstNode node) { return is_named_in(node, cause); });
  if (named != part.nodes.end()) {
    return {named->GetId()};
  }
  std::vector<std::size_t> all;
  std::ranges::transform(part.nodes, std::back_inserter(all), &Ort::ConstNode::GetId);
  return all;
}

}  // namespace braze::provider
