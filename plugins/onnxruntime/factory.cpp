// What onnxruntime finds in the library when it is registered.
#include <algorithm>
#include <span>

#include "provider.h"

namespace braze::provider {
namespace {

/// For an object that Braze has none of, so that onnxruntime uses its own for the CPU.
template <typename Object>
OrtStatus* give_none(Object** object) {
  *object = nullptr;
  return nullptr;
}

OrtStatus* offer_cpu(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                     std::size_t count, OrtEpDevice** offered, std::size_t room,
                     std::size_t* offered_count) noexcept {
  const std::span all(devices, count);
  const auto cpu =
      std::ranges::find(all, OrtHardwareDeviceType_CPU, Ort::GetApi().HardwareDevice_Type);
  *offered_count = cpu != all.end() && room > 0 ? 1 : 0;
  return *offered_count == 0
             ? nullptr
             : Ort::GetEpApi().CreateEpDevice(factory, *cpu, nullptr, nullptr, offered);
}

OrtStatus* create_provider(OrtEpFactory* /*factory*/, const OrtHardwareDevice* const* /*devices*/,
                           const OrtKeyValuePairs* const* /*metadata*/, std::size_t /*count*/,
                           const OrtSessionOptions* options, const OrtLogger* logger,
                           OrtEp** provider) noexcept {
  return guarded([&] {
    *provider = std::make_unique<Provider>(Ort::ConstSessionOptions(options), logger).release();
  });
}

OrtEpFactory factory = {
    .ort_version_supported = ORT_API_VERSION,
    .GetName = [](const OrtEpFactory*) noexcept { return provider_name; },
    .GetVendor = [](const OrtEpFactory*) noexcept { return "Braze"; },
    .GetSupportedDevices = offer_cpu,
    .CreateEp = create_provider,
    .ReleaseEp = [](OrtEpFactory*, OrtEp* own) noexcept { delete static_cast<Provider*>(own); },
    .GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; },
    .GetVersion = [](const OrtEpFactory*) noexcept { return BRAZE_VERSION; },
    .CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                          OrtAllocator** allocator) noexcept { return give_none(allocator); },
    .ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {},
    .CreateDataTransfer =
        [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept { return give_none(transfer); },
    .IsStreamAware = [](const OrtEpFactory*) noexcept { return false; },
};

}  // namespace
}  // namespace braze::provider

#pragma GCC visibility push(default)

extern "C" OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* base,
                                        const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                        std::size_t /*room*/, std::size_t* count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    return base->GetApi(1)->CreateStatus(
        ORT_FAIL, "Braze's provider was built with the headers of a newer onnxruntime");
  }
  Ort::InitApi(api);
  factories[0] = &braze::provider::factory;
  *count = 1;
  return nullptr;
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* /*factory*/) {
  return nullptr;
}

#pragma GCC visibility pop
