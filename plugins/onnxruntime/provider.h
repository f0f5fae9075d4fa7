// One session's provider. To onnxruntime it computes on the CPU: a program on another device copies
// its inputs and outputs.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "braze/program.h"
#include "parts.h"

namespace braze::provider {

inline constexpr const char* provider_name = "BrazeExecutionProvider";

/// No exception may reach onnxruntime.
template <typename Work>
OrtStatus* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::Status(error).release();
  }
}

/// The provider's options, which onnxruntime keeps among the session's entries.
struct Settings {
  explicit Settings(Ort::ConstSessionOptions options);

  std::string device;
  std::optional<DType> precision;
  int threads = 0;

 private:
  void set(const std::string& name, const std::string& value);
};

class Provider : public OrtEp {
 public:
  Provider(Ort::ConstSessionOptions options, const OrtLogger* logger);

 private:
  /// Only a program shows that Braze can run a part, so this loads them.
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims);
  /// If Braze refuses the part, it warns, and gives the ids of the nodes that are at fault.
  std::vector<std::size_t> load(Ort::ConstGraph graph, const Part& part);

  const Settings settings_;
  const Device device_;
  const Ort::Logger logger_;
  /// Each by all of its outputs.
  std::unordered_map<std::string, Program> programs_;
};

}  // namespace braze::provider
