#include "drivers/opencl/module.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "drivers/opencl/buffer.h"
#include "drivers/opencl/compiler.h"

namespace braze::opencl {
namespace {

using Extents = std::array<std::size_t, 3>;

class Module final : public device::Module {
 public:
  Module(std::shared_ptr<const Context> context, const std::string& bytes)
      : context_(std::move(context)), program_(load_program(*context_, bytes)) {}

  std::shared_ptr<device::Function> function(const std::string& name) override {
    cl_int status = CL_SUCCESS;
    Owned<cl_kernel> kernel(api().clCreateKernel(program_.get(), name.c_str(), &status));
    if (status == CL_INVALID_KERNEL_NAME) {
      fail(ErrorKind::not_found, "the module has no kernel '{}'; it has [{}]", name,
           BRAZE_CL_QUERY(std::string, clGetProgramInfo, program_.get(), CL_PROGRAM_KERNEL_NAMES));
    }
    check(status, "clCreateKernel");
    return std::make_shared<Function>(context_, std::move(kernel), name);
  }

 private:
  std::shared_ptr<const Context> context_;
  Owned<cl_program> program_;
};

template <typename Answer>
Answer group_fact(const Context& context, cl_kernel kernel, cl_kernel_work_group_info which) {
  return BRAZE_CL_QUERY(Answer, clGetKernelWorkGroupInfo, kernel, context.device(), which);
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
                   std::string name)
    : context_(std::move(context)),
      kernel_(std::move(kernel)),
      name_(std::move(name)),
      parameters_(read_parameters()),
      facts_(read_facts()) {}

std::vector<Function::Parameter> Function::read_parameters() const {
  std::vector<Parameter> parameters(
      BRAZE_CL_QUERY(cl_uint, clGetKernelInfo, kernel_.get(), CL_KERNEL_NUM_ARGS),
      Parameter::unknown);

  // A driver need not tell them for a program that came from a binary.
  for (cl_uint position = 0; position < parameters.size(); ++position) {
    cl_kernel_arg_address_qualifier space = 0;
    if (api().clGetKernelArgInfo(kernel_.get(), position, CL_KERNEL_ARG_ADDRESS_QUALIFIER,
                                 sizeof space, &space, nullptr) == CL_SUCCESS) {
      parameters[position] = space == CL_KERNEL_ARG_ADDRESS_PRIVATE ? Parameter::value
                             : space == CL_KERNEL_ARG_ADDRESS_LOCAL ? Parameter::shared
                                                                    : Parameter::buffer;
    }
  }
  return parameters;
}

device::FunctionFacts Function::read_facts() const {
  cl_kernel kernel = kernel_.get();
  device::FunctionFacts facts;
  facts.local_bytes = group_fact<cl_ulong>(*context_, kernel, CL_KERNEL_PRIVATE_MEM_SIZE);
  facts.shared_bytes = group_fact<cl_ulong>(*context_, kernel, CL_KERNEL_LOCAL_MEM_SIZE);

  // The driver's limit for a kernel may be below the block that the kernel was compiled for.
  const auto required = group_fact<Extents>(*context_, kernel, CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
  std::size_t threads = group_fact<std::size_t>(*context_, kernel, CL_KERNEL_WORK_GROUP_SIZE);
  if (required[0] != 0) {
    threads = required[0] * required[1] * required[2];
    std::ranges::copy(required, facts.required_block.emplace().begin());
  }
  facts.max_block_threads = std::min<std::size_t>(threads, context_->target().max_block_threads);

  // OpenCL tells the size of a value only by refusing a wrong one.
  if (std::ranges::count(parameters_, Parameter::unknown) == 0) {
    facts.parameter_sizes.emplace(parameters_.size() - takes_shared({}), 0);
  }
  return facts;
}

bool Function::takes_shared(const device::LaunchShape& shape) const {
  return !parameters_.empty() &&
         (parameters_.back() == Parameter::shared ||
          (parameters_.back() == Parameter::unknown && shape.shared_bytes > 0));
}

void Function::check_shape(const device::LaunchShape& shape) const {
  const device::Target& target = context_->target();
  if (shape.cluster != device::LaunchShape().cluster) {
    fail(ErrorKind::unsupported, "cannot launch {}: OpenCL has no clusters", name_);
  }

  for (std::size_t axis = 0; axis < shape.grid.size(); ++axis) {
    if (shape.grid[axis] < 1 || shape.grid[axis] > target.max_grid[axis] || shape.block[axis] < 1 ||
        shape.block[axis] > target.max_block[axis]) {
      fail_argument("cannot launch {}: {} takes at most {} blocks of {}", describe(name_, shape),
                    context_->name(), join(target.max_grid, "x"), join(target.max_block, "x"));
    }
  }

  // PoCL aborts rather than refusing this.
  if (shape.shared_bytes > target.block_shared_bytes - facts_.shared_bytes) {
    fail_argument("cannot launch {} with {} static and {} dynamic shared bytes: {} has {}", name_,
                  facts_.shared_bytes, shape.shared_bytes, context_->name(),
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
    const bool is_value = arguments[position].value != nullptr;
    if (parameters_[position] == Parameter::shared) {
      fail(ErrorKind::unsupported,
           "parameter {} of {} is a __local pointer, as only the last can be", position, name_);
    }
    if (parameters_[position] == (is_value ? Parameter::buffer : Parameter::value)) {
      fail_argument("argument {} of {} is a {}, but the parameter is a {}", position, name_,
                    is_value ? "value" : "buffer", is_value ? "buffer" : "value");
    }
  }
}

void Function::set_argument(std::size_t position, std::size_t size, const void* value) const {
  if (const cl_int status = api().clSetKernelArg(kernel_.get(), position, size, value);
      status != CL_SUCCESS) {
    check(status,
          braze::format("argument {} of {} has {} bytes: clSetKernelArg", position, name_, size));
  }
}

void Function::enqueue(cl_command_queue queue, const device::LaunchShape& shape,
                       std::span<const device::Argument> arguments) const {
  // Before the lock, which the child of a fork may find taken.
  const Api& functions = api();
  check_shape(shape);
  check_arguments(shape, arguments);

  std::vector<Owned<cl_mem>> views;
  const auto memory_at = [&](device::Place place) -> cl_mem {
    if (place.buffer == nullptr || place.offset >= place.buffer->size()) {
      return nullptr;
    }
    return place.offset == 0 ? buffer_of(place).handle()
                             : views.emplace_back(buffer_of(place).rest(place.offset)).get();
  };

  const std::scoped_lock lock(mutex_);
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    if (const device::Argument& argument = arguments[position]; argument.value != nullptr) {
      set_argument(position, argument.size, argument.value);
    } else {
      cl_mem memory = memory_at(argument.place);
      set_argument(position, sizeof(cl_mem), &memory);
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
                                           items.data(), group.data(), 0, nullptr, nullptr);
      status != CL_SUCCESS) {
    check(status,
          braze::format("cannot launch {}: clEnqueueNDRangeKernel", describe(name_, shape)));
  }
}

}  // namespace braze::opencl
