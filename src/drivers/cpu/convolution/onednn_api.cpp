#include "drivers/cpu/convolution/onednn_api.h"

#include "base/error.h"
#include "base/shared_library.h"

namespace braze::cpu::onednn {

void check(int status) {
  if (status != success) {
    fail(status == out_of_memory ? ErrorKind::out_of_memory : ErrorKind::device,
         "oneDNN failed with the status {}", status);
  }
}

Api::Api() {
  const SharedLibrary library("oneDNN", {"libdnnl.so.2", "libdnnl.so.3"});
#define BRAZE_BIND(name, ...) library.bind(name, #name);
  BRAZE_ONEDNN_FUNCTIONS(BRAZE_BIND)
  const Version& version = *dnnl_version();
  description = format("{}.{}.{}, {}", version.major, version.minor, version.patch, library.name());
  if (version.cpu_runtime != with_openmp) {
    fail(ErrorKind::unavailable, "oneDNN {} does not use OpenMP's threads", description);
  }

  major_ = version.major;
  if (major_ == 2) {
    BRAZE_ONEDNN_2_FUNCTIONS(BRAZE_BIND)
  } else {
    BRAZE_ONEDNN_3_FUNCTIONS(BRAZE_BIND)
  }
}

SharedLayout Api::layout(const Numbers& sizes, const Numbers& strides) const {
  const auto make = [&](auto* result, auto* by_tag, auto* by_strides) {
    const int rank = static_cast<int>(sizes.size());
    check(strides.empty() ? by_tag(result, rank, sizes.data(), type_f32, any_layout)
                          : by_strides(result, rank, sizes.data(), type_f32, strides.data()));
  };
  if (major_ == 2) {
    const auto room = std::make_shared<RoomForLayout>();
    auto* layout = reinterpret_cast<Layout*>(room.get());
    make(layout, dnnl_memory_desc_init_by_tag, dnnl_memory_desc_init_by_strides);
    return {room, layout};
  }

  Layout* layout = nullptr;
  make(&layout, dnnl_memory_desc_create_with_tag, dnnl_memory_desc_create_with_strides);
  return {layout, dnnl_memory_desc_destroy};
}

std::shared_ptr<const Choice> Api::choose(const Problem& problem, Engine* engine,
                                          const Attributes* attributes) const {
  const auto& [transposed, x, weights, y, strides, gaps, before, after] = problem;
  const int algorithm = transposed ? direct_transposed : direct;
  Choice* choice = nullptr;
  bool found = false;
  if (major_ == 2) {
    const auto describe = transposed ? dnnl_dilated_deconvolution_forward_desc_init
                                     : dnnl_dilated_convolution_forward_desc_init;
    Operation operation{};
    found = describe(&operation, inference, algorithm, x.get(), weights.get(), nullptr, y.get(),
                     strides.data(), gaps.data(), before.data(), after.data()) == success &&
            dnnl_primitive_desc_create(&choice, &operation, attributes, engine, nullptr) == success;
  } else {
    const auto create = transposed ? dnnl_deconvolution_forward_primitive_desc_create
                                   : dnnl_convolution_forward_primitive_desc_create;
    found = create(&choice, engine, inference, algorithm, x.get(), weights.get(), nullptr, y.get(),
                   strides.data(), gaps.data(), before.data(), after.data(), attributes) == success;
  }
  return found ? std::shared_ptr<const Choice>(choice, dnnl_primitive_desc_destroy) : nullptr;
}

}  // namespace braze::cpu::onednn
