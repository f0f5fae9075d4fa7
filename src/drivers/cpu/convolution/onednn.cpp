#include "drivers/cpu/convolution/onednn.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "drivers/cpu/convolution/onednn_api.h"
#include "drivers/cpu/team.h"

namespace braze::cpu {
namespace onednn {
namespace {

using device::Convolution;
using device::Place;

template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

/// A tensor in the library's terms.
struct Operand {
  int role;
  const SharedLayout& layout;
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
  SharedLayout dense(const Numbers& sizes, const std::vector<int>& order) const {
    Numbers strides(sizes.size());
    std::int64_t stride = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      strides[*axis] = std::exchange(stride, stride * sizes[*axis]);
    }
    return layout(sizes, strides);
  }

  /// It belongs to the choice, and so keeps that.
  SharedLayout chosen(const std::shared_ptr<const Choice>& choice, int query) const {
    return {choice, dnnl_primitive_desc_query_md(choice.get(), query, 0)};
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
      check(dnnl_memory_create(&arguments.emplace_back(Argument{role, nullptr}).memory,
                               layout.get(), engine, address));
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
struct Description : Problem {
  Description(const Library& library, const Convolution& sizes) {
    transposed = sizes.transposed;
    Numbers inputs = {sizes.batch, sizes.channels};
    Numbers outputs = {sizes.batch, sizes.filters};
    Numbers kernel = {sizes.groups, sizes.filters / sizes.groups, sizes.channels / sizes.groups};
    std::vector<int> data_order = {0};
    std::vector<int> weight_order = {0, sizes.transposed ? 2 : 1};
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

    x = library.dense(inputs, data_order);
    y = library.dense(outputs, data_order);
    weights = library.layout(kernel);
    given_weights = library.dense(kernel, weight_order);
  }

  SharedLayout given_weights;
};

struct Packed {
  SharedLayout layout;
  std::shared_ptr<device::Buffer> buffer;
};

struct Plan final : device::Convolver::Plan {
  void run(device::Stream& stream, Place y, Place x, Place weights) const override {
    if (!can_have_team()) {
      return otherwise->plan(sizes)->run(stream, y, x, weights);
    }
    const auto memory = allocator->allocate(library->dnnl_memory_desc_get_size(scratch.get()));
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
  SharedLayout x_layout;
  SharedLayout y_layout;
  SharedLayout scratch;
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
    const auto choice = library_.choose(description, library_.engine, library_.attributes);
    if (!choice) {
      return nullptr;
    }

    // Its plain loops are thousands of times slower than its kernels.
    const char* name = "";
    check(
        library_.dnnl_primitive_desc_query(choice.get(), query_name, 0, static_cast<void*>(&name)));
    if (std::string_view(name).find("ref") != std::string_view::npos) {
      return nullptr;
    }

    const auto plan = std::make_shared<onednn::Plan>();
    plan->library = &library_;
    plan->allocator = allocator_;
    plan->threads = threads_;
    plan->otherwise = otherwise_;
    plan->sizes = sizes;
    plan->primitive = library_.primitive(choice.get());
    plan->x_layout = description.x;
    plan->y_layout = description.y;
    plan->scratch = library_.chosen(choice, query_scratch);
    plan->packed = packed_as(library_.chosen(choice, query_weights), description.given_weights);
    return plan;
  }

  Packed packed_as(const SharedLayout& wanted, const SharedLayout& given) {
    for (const Packed& packed : packed_) {
      if (library_.dnnl_memory_desc_equal(packed.layout.get(), wanted.get()) != 0) {
        return packed;
      }
    }

    const Packed packed{wanted,
                        allocator_->allocate(library_.dnnl_memory_desc_get_size(wanted.get()))};
    Choice* choice = nullptr;
    check(library_.dnnl_reorder_primitive_desc_create(&choice, given.get(), library_.engine,
                                                      wanted.get(), library_.engine, nullptr));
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
