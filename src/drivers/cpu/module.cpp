#include "drivers/cpu/module.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "drivers/cpu/memory.h"
#include "drivers/cpu/object.h"

namespace braze::cpu {
namespace {

class Function final : public device::Function {
 public:
  Function(std::shared_ptr<const LoadedObject> object, void* entry)
      : object_(std::move(object)), entry_(reinterpret_cast<Entry>(entry)) {}

  Entry entry() const { return entry_; }
  device::FunctionFacts facts() const override { return {.max_block_threads = 1}; }

 private:
  std::shared_ptr<const LoadedObject> object_;
  Entry entry_;
};

class Module final : public device::Module {
 public:
  explicit Module(std::string_view bytes) : object_(std::make_shared<LoadedObject>(bytes)) {}

  std::shared_ptr<device::Function> function(const std::string& name) override {
    const auto found = object_->functions().find(name);
    if (found == object_->functions().end()) {
      fail(ErrorKind::not_found, "the module has no kernel '{}'; it has [{}]", name,
           join(object_->functions(), ", ", [](const auto& function) { return function.first; }));
    }
    return std::make_shared<Function>(object_, found->second);
  }

 private:
  std::shared_ptr<const LoadedObject> object_;
};

void check_shape(const device::LaunchShape& shape) {
  constexpr std::array<std::int64_t, 3> single = {1, 1, 1};
  if (shape.grid[0] < 0 || shape.grid[1] != 1 || shape.grid[2] != 1 || shape.block != single) {
    fail_argument(
        "cannot launch a grid of {} with blocks of {} on the CPU, where a grid has one dimension "
        "and a block has one thread",
        join(shape.grid, " x "), join(shape.block, " x "));
  }
  if (shape.cluster != single || shape.shared_bytes != 0) {
    fail(ErrorKind::unsupported, "the CPU has neither clusters nor dynamic shared memory");
  }
}

std::uint64_t slot_of(const device::Argument& argument) {
  if (argument.value == nullptr) {
    return reinterpret_cast<std::uint64_t>(address_of(argument.place));
  }

  std::uint64_t slot = 0;
  if (argument.size > sizeof slot) {
    fail_argument("an argument has {} bytes, but those of a CPU kernel can have at most {}",
                  argument.size, sizeof slot);
  }
  std::memcpy(&slot, argument.value, argument.size);
  return slot;
}

}  // namespace

std::shared_ptr<device::Module> load_module(const device::Binary& binary) {
  return std::make_shared<Module>(binary.bytes);
}

void run(const device::Function& function, const device::LaunchShape& shape,
         std::span<const device::Argument> arguments, const Team& team) {
  check_shape(shape);
  // Up to this many arguments, nothing is allocated.
  std::array<std::uint64_t, 64> few;
  std::vector<std::uint64_t> many(arguments.size() > few.size() ? arguments.size() : 0);
  std::uint64_t* const slots = many.empty() ? few.data() : many.data();
  std::ranges::transform(arguments, slots, slot_of);

  const Entry entry = static_cast<const Function&>(function).entry();
  const std::int64_t blocks = shape.grid[0];
  team.for_each(blocks, [&](std::int64_t block) { entry(slots, block, blocks); });
}

}  // namespace braze::cpu
