#include "drivers/cpu/onednn.h"

#include <omp.h>

#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/fork_guard.h"
#include "drivers/cpu/fork.h"

namespace braze::cpu {
namespace {

using device::Matmul;
using dnnl::api;

/// The rows of the product for which oneDNN chooses the layout of packed weights. They are packed
/// once, so one choice has to serve every number of rows.
constexpr std::int64_t typical_rows = 128;

void check(int status, const char* action) {
  if (status != dnnl::success) {
    fail(status == dnnl::out_of_memory ? ErrorKind::out_of_memory : ErrorKind::device,
         "oneDNN cannot {}: {}", action, api().dnnl_status2str(status));
  }
}

/// Calls one of oneDNN's constructors, which give the object through their first parameter.
template <typename Object, typename Create, typename... Arguments>
auto make(const char* action, Create create, int (*destroy)(Object*), Arguments... arguments) {
  Object* object = nullptr;
  check(create(&object, arguments...), action);
  return std::unique_ptr<Object, int (*)(Object*)>(object, destroy);
}

auto make_primitive(const dnnl::Plan& plan) {
  return make("generate its code", api().dnnl_primitive_create, api().dnnl_primitive_destroy,
              &plan);
}

/// Surrounds all calls to oneDNN, which plans for and runs on as many threads as the calling
/// thread's OpenMP setting allows. That setting belongs to the application, and is put back.
class Session {
 public:
  explicit Session(int threads) { omp_set_num_threads(openmp_is_usable() ? threads : 1); }
  ~Session() { omp_set_num_threads(previous_); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

 private:
  ForkGuard guard_;
  int previous_ = omp_get_max_threads();
};

/// A single matrix has no batch axis, since oneDNN packs weights only for those.
dnnl::Layout dense(std::int64_t batch, std::int64_t rows, std::int64_t columns, bool transposed) {
  const std::array<std::int64_t, 3> extents = {batch, rows, columns};
  const std::array<std::int64_t, 3> strides = {rows * columns, transposed ? 1 : columns,
                                               transposed ? rows : 1};
  const int first = batch == 1 ? 1 : 0;

  dnnl::Layout layout{};
  check(api().dnnl_memory_desc_init_by_strides(&layout, 3 - first, &extents[first], dnnl::type_f32,
                                               &strides[first]),
        "describe a matrix");
  return layout;
}

const dnnl::Layout& layout_of(const dnnl::Plan& plan, int query) {
  return *api().dnnl_primitive_desc_query_md(&plan, query, 0);
}

}  // namespace

struct OneDnn::Prepared {
  dnnl::Layout a;
  dnnl::Layout c;
  Owned<dnnl::Plan> plan;
  Owned<dnnl::Primitive> primitive;
};

OneDnn::OneDnn(std::shared_ptr<Allocator> allocator, int threads, std::size_t capacity)
    : allocator_(std::move(allocator)),
      threads_(threads),
      capacity_(capacity),
      engine_(make("start", api().dnnl_engine_create, api().dnnl_engine_destroy, dnnl::cpu_engine,
                   std::size_t{0})),
      attributes_(
          make("start", api().dnnl_primitive_attr_create, api().dnnl_primitive_attr_destroy)) {
  // With scratch memory of our own for each call, threads can share a primitive.
  check(api().dnnl_primitive_attr_set_scratchpad_mode(attributes_.get(), dnnl::user_scratch),
        "start");
}

OneDnn::Owned<dnnl::Plan> OneDnn::plan(const dnnl::Layout& a, const dnnl::Layout& b,
                                       const dnnl::Layout& c) const {
  dnnl::Operation operation{};
  check(api().dnnl_matmul_desc_init(&operation, &a, &b, nullptr, &c), "describe a matrix product");
  return make("plan a matrix product", api().dnnl_primitive_desc_create,
              api().dnnl_primitive_desc_destroy, &operation, attributes_.get(), engine_.get(),
              nullptr);
}

/// A plan whose weights have the layout that oneDNN likes best.
OneDnn::Owned<dnnl::Plan> OneDnn::packing_plan(const Matmul& product) const {
  const std::array extents = {product.k, product.n};
  dnnl::Layout any{};
  check(
      api().dnnl_memory_desc_init_by_tag(&any, 2, extents.data(), dnnl::type_f32, dnnl::any_layout),
      "describe a matrix");
  return plan(dense(1, typical_rows, product.k, false), any,
              dense(1, typical_rows, product.n, false));
}

std::shared_ptr<const OneDnn::Prepared> OneDnn::prepare(const Matmul& product) const {
  const dnnl::Layout a = dense(product.batch, product.m, product.k, product.a_transposed);
  const dnnl::Layout c = dense(product.batch, product.m, product.n, false);

  Owned<dnnl::Plan> chosen =
      product.b_packed
          ? plan(a, layout_of(*packing_plan(product), dnnl::query_weights), c)
          : plan(a, dense(product.batch, product.k, product.n, product.b_transposed), c);
  Owned<dnnl::Primitive> primitive = make_primitive(*chosen);
  return std::make_shared<Prepared>(Prepared{a, c, std::move(chosen), std::move(primitive)});
}

std::shared_ptr<const OneDnn::Prepared> OneDnn::find_or_prepare(const Matmul& product) {
  if (product.type != f32) {
    fail(ErrorKind::unsupported, "oneDNN multiplies matrices of f32, not {}", product.type);
  }
  const Key key = {
      product.batch,        product.m,       product.n, product.k, product.a_transposed,
      product.b_transposed, product.b_packed};

  std::unique_lock lock(mutex_);
  if (const auto found = positions_.find(key); found != positions_.end()) {
    recent_.splice(recent_.begin(), recent_, found->second);
    return found->second->second;
  }

  // Generating code takes long enough that other threads should not wait for it.
  lock.unlock();
  std::shared_ptr<const Prepared> prepared = prepare(product);
  lock.lock();

  if (!positions_.contains(key)) {
    positions_[key] = recent_.emplace(recent_.begin(), key, prepared);
  }
  if (recent_.size() > capacity_) {
    positions_.erase(recent_.back().first);
    recent_.pop_back();
  }
  return prepared;
}

void OneDnn::execute(const dnnl::Plan& plan, const dnnl::Primitive& primitive,
                     std::initializer_list<Binding> bindings) const {
  std::vector<Owned<dnnl::Memory>> memories;
  std::vector<dnnl::Argument> arguments;
  const auto bind = [&](const Binding& binding) {
    memories.push_back(make("take a matrix", api().dnnl_memory_create, api().dnnl_memory_destroy,
                            binding.layout, engine_.get(), binding.address));
    arguments.push_back({binding.role, memories.back().get()});
  };

  for (const Binding& binding : bindings) {
    bind(binding);
  }

  std::shared_ptr<device::Buffer> scratch;
  const dnnl::Layout& scratch_layout = layout_of(plan, dnnl::query_scratch);
  if (const std::size_t bytes = api().dnnl_memory_desc_get_size(&scratch_layout); bytes > 0) {
    scratch = allocator_->allocate(bytes);
    bind({dnnl::role_scratch, &scratch_layout, scratch->address()});
  }

  const auto stream = make("make a stream", api().dnnl_stream_create, api().dnnl_stream_destroy,
                           engine_.get(), dnnl::in_order);
  check(api().dnnl_primitive_execute(&primitive, stream.get(), static_cast<int>(arguments.size()),
                                     arguments.data()),
        "run");
  check(api().dnnl_stream_wait(stream.get()), "run");
}

void OneDnn::multiply(const Matmul& product) {
  const Session session(threads_);
  const std::shared_ptr<const Prepared> prepared = find_or_prepare(product);
  const dnnl::Layout& b = layout_of(*prepared->plan, dnnl::query_weights);

  execute(*prepared->plan, *prepared->primitive,
          {{dnnl::role_source, &prepared->a, address_of(product.a)},
           {dnnl::role_weights, &b, address_of(product.b)},
           {dnnl::role_destination, &prepared->c, address_of(product.c)}});
}

std::shared_ptr<device::Buffer> OneDnn::pack_weights(const Matmul& product, const void* b) {
  // oneDNN has only its reference code for packed weights under a transposed a.
  if (product.type != f32 || product.batch != 1 || product.a_transposed || product.n <= 0 ||
      product.k <= 0) {
    return nullptr;
  }

  const Session session(threads_);
  const Owned<dnnl::Plan> packing = packing_plan(product);
  const dnnl::Layout& packed = layout_of(*packing, dnnl::query_weights);
  const dnnl::Layout given = dense(1, product.k, product.n, product.b_transposed);
  if (api().dnnl_memory_desc_equal(&given, &packed) != 0) {
    return nullptr;
  }

  // oneDNN's C++ may count on the alignment of a float.
  std::vector<float> aligned;
  if (reinterpret_cast<std::uintptr_t>(b) % alignof(float) != 0) {
    aligned.resize(product.k * product.n);
    b = std::memcpy(aligned.data(), b, aligned.size() * sizeof(float));
  }

  const auto reorder = make("plan to pack weights", api().dnnl_reorder_primitive_desc_create,
                            api().dnnl_primitive_desc_destroy, &given, engine_.get(), &packed,
                            engine_.get(), attributes_.get());
  std::shared_ptr<device::Buffer> weights =
      allocator_->allocate(api().dnnl_memory_desc_get_size(&packed));
  execute(*reorder, *make_primitive(*reorder),
          {{dnnl::role_source, &given, const_cast<void*>(b)},
           {dnnl::role_destination, &packed, weights->address()}});
  return weights;
}

std::string OneDnn::implementation(const Matmul& product) {
  const Session session(threads_);
  const std::shared_ptr<const Prepared> prepared = find_or_prepare(product);
  const char* name = nullptr;
  check(api().dnnl_primitive_desc_query(prepared->plan.get(), dnnl::query_implementation, 0, &name),
        "name its code");
  return name;
}

std::size_t OneDnn::cached_primitives() {
  const ForkGuard guard;
  const std::scoped_lock lock(mutex_);
  return recent_.size();
}

std::string describe_onednn() {
  const dnnl::Version& version = *api().dnnl_version();
  return braze::format("{}.{}.{}", version.major, version.minor, version.patch);
}

}  // namespace braze::cpu
