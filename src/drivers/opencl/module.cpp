#include "drivers/opencl/module.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "drivers/opencl/compiler.h"
#include "drivers/opencl/memory.h"

namespace braze::opencl {
namespace {

using Extents = std::array<std::size_t, 3>;

class Module final : public device::Module {
 public:
  Module(std::shared_ptr<const Context> context, std::string_view bytes)
      : context_(std::move(context)),
        noted_(take_note(bytes)),
        program_(load_program(*context_, bytes)) {}

  std::shared_ptr<device::Function> function(const std::string& name) override {
    const auto turn = turn_to_build(*context_);
    cl_int status = CL_SUCCESS;
    Owned<cl_kernel> kernel(api().clCreateKernel(program_.get(), name.c_str(), &status));
    if (status == CL_INVALID_KERNEL_NAME) {
      fail(ErrorKind::not_found, "the module has no kernel '{}'; it has [{}]", name,
           BRAZE_CL_QUERY(std::string, clGetProgramInfo, program_.get(), CL_PROGRAM_KERNEL_NAMES));
    }
    check(status, "clCreateKernel");
    auto parameters = noted_.contains(name) ? noted_.at(name) : read_parameters(kernel.get());
    return std::make_shared<Function>(context_, std::move(kernel), name, std::move(parameters));
  }

 private:
  std::shared_ptr<const Context> context_;
  NotedParameters noted_;
  Owned<cl_program> program_;
};

template <typename Answer>
Answer group_fact(const Context& context, cl_kernel kernel, cl_kernel_work_group_info which) {
  return BRAZE_CL_QUERY(Answer, clGetKernelWorkGroupInfo, kernel, context.hardware().id, which);
}

std::string describe(const std::string& name, const device::LaunchShape& shape) {
  return braze::format("{} as {} blocks of {} threads", name, join(shape.grid, "x"),
                       join(shape.block, "x"));
}

}  // namespace

std::shared_ptr<device::Module> load_module(std::shared_ptr<const Context> context,
                                            const device::Binary& binary) {
  return std::make_shared<Module>(std::move(context), binary.bytes);
}

Function::Function(std::shared_ptr<const Context> context, Owned<cl_kernel> kernel,
                   std::string name, std::vector<Parameter> parameters)
    : context_(std::move(context)),
      kernel_(std::move(kernel)),
      name_(std::move(name)),
      parameters_(std::move(parameters)),
      facts_(read_facts()) {}

std::string Function::binary() const {
  return binary_of(BRAZE_CL_QUERY(cl_program, clGetKernelInfo, kernel_.get(), CL_KERNEL_PROGRAM));
}

int Function::sub_group_size(const std::array<std::int64_t, 3>& block) const {
  const Hardware& hardware = context_->hardware();
  if (hardware.target.name == "opencl-nvidia") {
    return hardware.target.warp_size;
  }

  auto function = api().clGetKernelSubGroupInfo;
  if (function == nullptr || hardware.facts.version < 210 ||
      hardware.fact<cl_uint>(CL_DEVICE_MAX_NUM_SUB_GROUPS) == 0) {
    if (!hardware.facts.has_extension("cl_khr_subgroups") &&
        !hardware.facts.has_extension("cl_intel_subgroups")) {
      fail(ErrorKind::unsupported, "{} has no sub-groups", hardware.name);
    }
    function = hardware.extension_function<decltype(clGetKernelSubGroupInfo)>(
        "clGetKernelSubGroupInfoKHR");
  }

  Extents group{};
  std::ranges::copy(block, group.begin());
  return static_cast<int>(query<std::size_t>(function, "clGetKernelSubGroupInfo", kernel_.get(),
                                             hardware.id, CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE,
                                             sizeof group, group.data()));
}

device::FunctionFacts Function::read_facts() const {
  cl_kernel kernel = kernel_.get();
  device::FunctionFacts facts;
  facts.local_bytes = group_fact<cl_ulong>(*context_, kernel, CL_KERNEL_PRIVATE_MEM_SIZE);
  facts.shared_bytes = group_fact<cl_ulong>(*context_, kernel, CL_KERNEL_LOCAL_MEM_SIZE);

  // NVIDIA's driver gives 256 for every kernel, even one that it has compiled for a larger block.
  const auto required = group_fact<Extents>(*context_, kernel, CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
  std::size_t threads = group_fact<std::size_t>(*context_, kernel, CL_KERNEL_WORK_GROUP_SIZE);
  if (required[0] != 0) {
    const std::size_t wanted = required[0] * required[1] * required[2];
    threads =
        context_->hardware().facts.family == Family::nvidia ? wanted : std::min(wanted, threads);
    std::ranges::copy(required, facts.required_block.emplace().begin());
  }
  facts.max_block_threads =
      std::min<std::size_t>(threads, context_->hardware().target.max_block_threads);

  // OpenCL tells the size of a value only by refusing a wrong one.
  if (std::ranges::count(parameters_, Parameter::unknown, &Parameter::kind) == 0) {
    facts.parameter_sizes.emplace(parameters_.size() - takes_shared({}), 0);
  }
  for (const auto& [kind, element] : parameters_) {
    facts.parameter_types.push_back(
        element ? std::optional(device::ParameterType{*element, kind == Parameter::buffer})
                : std::nullopt);
  }
  return facts;
}

bool Function::takes_shared(const device::LaunchShape& shape) const {
  return !parameters_.empty() &&
         (parameters_.back().kind == Parameter::shared ||
          (parameters_.back().kind == Parameter::unknown && shape.shared_bytes > 0));
}

void Function::check_shape(const device::LaunchShape& shape) const {
  const device::Target& target = context_->hardware().target;
  if (shape.cluster != device::LaunchShape().cluster) {
    fail(ErrorKind::unsupported, "cannot launch {}: OpenCL has no clusters", name_);
  }

  for (std::size_t axis = 0; axis < shape.grid.size(); ++axis) {
    if (shape.grid[axis] < 1 || shape.grid[axis] > target.max_grid[axis] || shape.block[axis] < 1 ||
        shape.block[axis] > target.max_block[axis]) {
      fail_argument("cannot launch {}: {} takes at most {} blocks of {}", describe(name_, shape),
                    context_->hardware().name, join(target.max_grid, "x"),
                    join(target.max_block, "x"));
    }
  }

  // PoCL aborts rather than refusing this.
  if (shape.shared_bytes > target.block_shared_bytes - facts_.shared_bytes) {
    fail_argument("cannot launch {} with {} static and {} dynamic shared bytes: {} has {}", name_,
                  facts_.shared_bytes, shape.shared_bytes, context_->hardware().name,
                  target.block_shared_bytes);
  }
  if (takes_shared(shape) != (shape.shared_bytes > 0)) {
    fail_argument(
        "cannot launch {} with {} dynamic shared bytes: a kernel has some if and only if its last "
        "parameter is a __local pointer",
        name_, shape.shared_bytes);
  }
}

void Function::check_arguments(const device::LaunchShape& shape,
                               std::span<const device::Argument> arguments) const {
  const std::size_t wanted = parameters_.size() - takes_shared(shape);
  if (arguments.size() != wanted) {
    fail_argument("{} takes {} arguments, but was given {}", name_, wanted, arguments.size());
  }

  // A driver would take a number for a buffer's handle, and follow it.
  for (std::size_t position = 0; position < wanted; ++position) {
    const auto& [place, value, size, map] = arguments[position];
    const Parameter::Kind kind = parameters_[position].kind;
    const Parameter::Kind given = value != nullptr ? Parameter::value
                                  : place.buffer != nullptr && memory_of(place).is_image()
                                      ? Parameter::image
                                      : Parameter::buffer;
    if (kind == Parameter::shared) {
      fail(ErrorKind::unsupported,
           "parameter {} of {} is a __local pointer, as only the last can be", position + 1, name_);
    }
    constexpr const void* null = nullptr;
    const bool is_null = size == sizeof(null) && std::memcmp(value, &null, size) == 0;
    if (kind != Parameter::unknown && kind != given && !(is_null && kind == Parameter::buffer)) {
      fail_argument("argument {} of {} is {}, but the parameter is {}", position + 1, name_, given,
                    kind);
    }
  }
}

void Function::set_argument(std::size_t position, std::size_t size, const void* value) const {
  if (const cl_int status = api().clSetKernelArg(kernel_.get(), position, size, value);
      status != CL_SUCCESS) {
    check(status, braze::format("argument {} of {} has {} bytes: clSetKernelArg", position + 1,
                                name_, size));
  }
}

Owned<cl_mem> Function::set_memory(std::size_t position, device::BufferRef place) const {
  Owned<cl_mem> view;
  cl_mem handle = nullptr;
  if (place.buffer != nullptr && place.offset < place.buffer->size()) {
    const Memory& memory = memory_of(place);
    if (memory.storage() == Storage::svm) {
      BRAZE_CL_CALL(clSetKernelArgSVMPointer, kernel_.get(), position,
                    static_cast<char*>(memory.address()) + place.offset);
      return nullptr;
    }
    view = place.offset > 0 ? memory.rest(place.offset) : nullptr;
    handle = view ? view.get() : memory.handle();
  }
  set_argument(position, sizeof(cl_mem), &handle);
  return view;
}

void Function::enqueue(cl_command_queue queue, const device::LaunchShape& shape,
                       std::span<const device::Argument> arguments, cl_event* done) const {
  // Before the lock, which the child of a fork may find taken.
  const Api& functions = api();
  check_shape(shape);
  check_arguments(shape, arguments);

  std::vector<Owned<cl_mem>> views;
  const std::scoped_lock lock(mutex_);
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    if (const device::Argument& argument = arguments[position]; argument.value != nullptr) {
      set_argument(position, argument.size, argument.value);
    } else if (Owned<cl_mem> view = set_memory(position, argument.place)) {
      views.push_back(std::move(view));
    }
  }
  if (takes_shared(shape)) {
    set_argument(arguments.size(), shape.shared_bytes, nullptr);
  }

  Extents items{};
  Extents group{};
  std::ranges::transform(shape.grid, shape.block, items.begin(), std::multiplies());
  std::ranges::copy(shape.block, group.begin());
  if (const cl_int status =
          functions.clEnqueueNDRangeKernel(queue, kernel_.get(), items.size(), nullptr,
                                           items.data(), group.data(), 0, nullptr, done);
      status != CL_SUCCESS) {
    check(status,
          braze::format("cannot launch {}: clEnqueueNDRangeKernel", describe(name_, shape)));
  }
}

}  // namespace braze::opencl
