#include "drivers/cpu/convolution/onednn.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/shared_library.h"
#include "drivers/cpu/convolution/onednn_api.h"
#include "drivers/cpu/team.h"

namespace braze::cpu {
namespace onednn {

Api::Api() {
  const SharedLibrary library("oneDNN 2", {"libdnnl.so.2"});
#define BRAZE_BIND(name, ...) library.bind(name, #name);
  BRAZE_ONEDNN_FUNCTIONS(BRAZE_BIND)
  const Version& version = *dnnl_version();
  description = format("{}.{}.{}, {}", version.major, version.minor, version.patch, library.name());
  if (version.cpu_runtime != with_openmp) {
    fail(ErrorKind::unavailable, "oneDNN {} does not use OpenMP's threads", description);
  }
}

namespace {

using device::Convolution;
using device::Place;
using Numbers = std::vector<std::int64_t>;

template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

void check(int status) {
  if (status != success) {
    fail(status == out_of_memory ? ErrorKind::out_of_memory : ErrorKind::device,
         "oneDNN failed with the status {}", status);
  }
}

/// A tensor in the library's terms.
struct Operand {
  int role;
  const Layout& layout;
  void* address;
};

struct Library : Api {
  Library() {
    check(dnnl_engine_create(&engine, on_cpu, 0));
    check(dnnl_primitive_attr_create(&attributes));
    // With the library's own scratch, a primitive could run only on the thread that made it.
    check(dnnl_primitive_attr_set_scratchpad_mode(attributes, own_scratch));
  }

  /// Of the sizes, when `order` lists the axes from the outermost in memory.
  Layout layout(const Numbers& sizes, const std::vector<int>& order) const {
    Numbers strides(sizes.size());
    std::int64_t stride = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      strides[*axis] = std::exchange(stride, stride * sizes[*axis]);
    }
    Layout result{};
    check(dnnl_memory_desc_init_by_strides(&result, static_cast<int>(sizes.size()), sizes.data(),
                                           type_f32, strides.data()));
    return result;
  }

  Owned<Primitive> primitive(const Choice* choice) const {
    Primitive* made = nullptr;
    check(dnnl_primitive_create(&made, choice));
    return {made, dnnl_primitive_destroy};
  }

  /// On a CPU, the work is done when this returns.
  void execute(const Primitive* primitive, std::initializer_list<Operand> operands) const {
    std::vector<Owned<Memory>> memories;
    std::vector<Argument> arguments;
    for (const auto& [role, layout, address] : operands) {
      check(dnnl_memory_create(&arguments.emplace_back(Argument{role, nullptr}).memory, &layout,
                               engine, address));
      memories.emplace_back(arguments.back().memory, dnnl_memory_destroy);
    }
    Stream* stream = nullptr;
    check(dnnl_stream_create(&stream, engine, in_order));
    const Owned<Stream> owned(stream, dnnl_stream_destroy);
    check(dnnl_primitive_execute(primitive, stream, static_cast<int>(arguments.size()),
                                 arguments.data()));
  }

  Engine* engine = nullptr;
  Attributes* attributes = nullptr;
};

/// Null if there is none.
const Library* find_library() {
  const ForkGuard guard;
  static const auto library = []() -> std::optional<Library> {
    try {
      return Library();
    } catch (const Error&) {
      return std::nullopt;
    }
  }();
  return library ? &*library : nullptr;
}

/// The library names axes in one order, whatever their order in memory: the batch, the channels and
/// space, and for weights the groups, a group's filters and channels, and the kernel.
struct Description {
  Description(const Library& library, const Convolution& sizes) {
    Numbers inputs = {sizes.batch, sizes.channels};
    Numbers outputs = {sizes.batch, sizes.filters};
    Numbers kernel = {sizes.groups, sizes.filters / sizes.groups, sizes.channels / sizes.groups};
    std::vector<int> data_order = {0};
    std::vector<int> weight_order = {0, sizes.transposed ? 2 : 1};
    Numbers strides;
    Numbers gaps;
    Numbers before;
    Numbers after;
    for (const Convolution::Axis& axis : sizes.axes) {
      data_order.push_back(static_cast<int>(inputs.size()));
      weight_order.push_back(static_cast<int>(kernel.size()));
      inputs.push_back(axis.input);
      outputs.push_back(axis.output);
      kernel.push_back(axis.kernel);
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      before.push_back(axis.before);

      const auto [few, many] = sizes.transposed ? std::pair(axis.input, axis.output)
                                                : std::pair(axis.output, axis.input);
      const std::int64_t reach = (few - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
      after.push_back(std::max<std::int64_t>(reach - many - axis.before, 0));
    }
    data_order.push_back(1);
    weight_order.push_back(sizes.transposed ? 1 : 2);

    x = library.layout(inputs, data_order);
    y = library.layout(outputs, data_order);
    weights = library.layout(kernel, weight_order);
    Layout best{};
    check(library.dnnl_memory_desc_init_by_tag(&best, static_cast<int>(kernel.size()),
                                               kernel.data(), type_f32, any_layout));
    const auto describe = sizes.transposed ? library.dnnl_dilated_deconvolution_forward_desc_init
                                           : library.dnnl_dilated_convolution_forward_desc_init;
    is_valid =
        describe(&operation, inference, sizes.transposed ? direct_transposed : direct, &x, &best,
                 nullptr, &y, strides.data(), gaps.data(), before.data(), after.data()) == success;
  }

  Layout x{};
  Layout y{};
  Layout weights{};
  Operation operation{};
  bool is_valid = false;
};

struct Packed {
  Layout layout;
  std::shared_ptr<device::Buffer> buffer;
};

struct Plan final : device::Convolver::Plan {
  void run(device::Stream& stream, Place y, Place x, Place weights) const override {
    if (!can_have_team()) {
      return otherwise->plan(sizes)->run(stream, y, x, weights);
    }
    const auto memory = allocator->allocate(library->dnnl_memory_desc_get_size(&scratch));
    const Turn turn(threads);
    library->execute(primitive.get(), {{role_source, x_layout, address_of(x)},
                                       {role_result, y_layout, address_of(y)},
                                       {role_weights, packed.layout, packed.buffer->address()},
                                       {role_scratch, scratch, memory->address()}});
  }

  const Library* library = nullptr;
  std::shared_ptr<Allocator> allocator;
  int threads = 1;
  Owned<Primitive> primitive = {nullptr, nullptr};
  Layout x_layout{};
  Layout y_layout{};
  Layout scratch{};
  Packed packed{};
  /// For a caller who cannot have the threads that the primitive was made for.
  std::shared_ptr<device::Convolver> otherwise;
  Convolution sizes{};
};

class Convolver final : public device::Convolver {
 public:
  Convolver(const Library& library, std::unique_ptr<device::Convolver> otherwise,
            const device::Buffer& weights, int threads, std::shared_ptr<Allocator> allocator)
      : library_(library),
        otherwise_(std::move(otherwise)),
        weights_(weights),
        threads_(threads),
        allocator_(std::move(allocator)) {}

  std::shared_ptr<const device::Convolver::Plan> plan(const Convolution& sizes) override {
    const auto own = suits(sizes) ? plan_own(sizes) : nullptr;
    return own ? own : otherwise_->plan(sizes);
  }

 private:
  /// Its kernels keep sizes and offsets in 32 bits.
  static bool suits(const Convolution& sizes) {
    const std::int64_t image = std::max(sizes.channels * sizes.product(&Convolution::Axis::input),
                                        sizes.filters * sizes.product(&Convolution::Axis::output));
    const auto is_plain = [](const Convolution::Axis& axis) {
      return axis.before >= 0 && axis.before < (axis.kernel - 1) * axis.dilation + 1 &&
             std::max(axis.stride, axis.dilation) <= INT16_MAX;
    };
    return can_have_team() && sizes.axes.size() <= 3 && std::ranges::all_of(sizes.axes, is_plain) &&
           sizes.batch * image <= INT32_MAX / sizeof(float);
  }

  std::shared_ptr<const onednn::Plan> plan_own(const Convolution& sizes) {
    // The library chooses its kernel for the threads that it would have now.
    const ForkGuard guard;
    const std::scoped_lock lock(mutex_);
    const Turn turn(threads_);
    const Description description(library_, sizes);
    Choice* choice = nullptr;
    if (!description.is_valid ||
        library_.dnnl_primitive_desc_create(&choice, &description.operation, library_.attributes,
                                            library_.engine, nullptr) != success) {
      return nullptr;
    }
    const Owned<Choice> owned(choice, library_.dnnl_primitive_desc_destroy);

    // Its plain loops are thousands of times slower than its kernels.
    const char* name = "";
    check(library_.dnnl_primitive_desc_query(choice, query_name, 0, static_cast<void*>(&name)));
    if (std::string_view(name).find("ref") != std::string_view::npos) {
      return nullptr;
    }

    const auto plan = std::make_shared<onednn::Plan>();
    plan->library = &library_;
    plan->allocator = allocator_;
    plan->threads = threads_;
    plan->otherwise = otherwise_;
    plan->sizes = sizes;
    plan->primitive = library_.primitive(choice);
    plan->x_layout = description.x;
    plan->y_layout = description.y;
    plan->scratch = *library_.dnnl_primitive_desc_query_md(choice, query_scratch, 0);
    plan->packed = packed_as(*library_.dnnl_primitive_desc_query_md(choice, query_weights, 0),
                             description.weights);
    return plan;
  }

  Packed packed_as(const Layout& wanted, const Layout& given) {
    for (const Packed& packed : packed_) {
      if (library_.dnnl_memory_desc_equal(&packed.layout, &wanted) != 0) {
        return packed;
      }
    }

    const Packed packed{wanted, allocator_->allocate(library_.dnnl_memory_desc_get_size(&wanted))};
    Choice* choice = nullptr;
    check(library_.dnnl_reorder_primitive_desc_create(&choice, &given, library_.engine, &wanted,
                                                      library_.engine, nullptr));
    const Owned<Choice> owned(choice, library_.dnnl_primitive_desc_destroy);
    library_.execute(library_.primitive(choice).get(),
                     {{role_source, given, weights_.address()},
                      {role_result, wanted, packed.buffer->address()}});
    return packed_.emplace_back(packed);
  }

  const Library& library_;
  const std::shared_ptr<device::Convolver> otherwise_;
  const device::Buffer& weights_;
  const int threads_;
  const std::shared_ptr<Allocator> allocator_;

  std::mutex mutex_;
  /// The library may want another layout at other sizes.
  std::vector<Packed> packed_;
};

}  // namespace
}  // namespace onednn

std::string describe_onednn() {
  return onednn::Api().description;
}

std::unique_ptr<device::Convolver> with_onednn(std::unique_ptr<device::Convolver> otherwise,
                                               const device::Buffer& weights, int threads,
                                               std::shared_ptr<Allocator> allocator) {
  const onednn::Library* library = onednn::find_library();
  if (library == nullptr) {
    return otherwise;
  }
  return std::make_unique<onednn::Convolver>(*library, std::move(otherwise), weights, threads,
                                             std::move(allocator));
}

}  // namespace braze::cpu
