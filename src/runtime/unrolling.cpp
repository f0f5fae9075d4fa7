#include "runtime/unrolling.h"

#include <memory>

namespace braze::runtime {
namespace {

/// Moves commands from the first step to a later one.
struct Mover {
  const Unrolling& unrolling;
  std::pmr::polymorphic_allocator<Location> memory;
  std::int64_t step;

  Location moved(Location location) const {
    if (location.constant == nullptr && location.base < unrolling.ports.size()) {
      const auto [twin, advance] = unrolling.ports[location.base];
      location.base = step % 2 == 1 ? static_cast<std::size_t>(twin) : location.base;
      location.offset += static_cast<std::size_t>(step * advance);
    }
    return location;
  }

  void move(std::span<const Location>& locations) {
    Location* const copies = memory.allocate(locations.size());
    for (std::size_t i = 0; i < locations.size(); ++i) {
      std::construct_at(copies + i, moved(locations[i]));
    }
    locations = {copies, locations.size()};
  }

  void move(KernelLaunch& kernel) {
    move(kernel.buffers);
    move(kernel.mapped);
  }

  void move(LibraryCall& call) { move(call.buffers); }
};

}  // namespace

void unroll(LaunchList& list, const Unrolling& unrolling) {
  const std::size_t count = list.commands.size();
  list.commands.reserve(count * unrolling.steps);
  for (std::int64_t step = 1; step < unrolling.steps; ++step) {
    Mover mover{unrolling, list.memory.get(), step};
    for (std::size_t position = 0; position < count; ++position) {
      std::visit([&](auto& command) { mover.move(command); },
                 list.commands.emplace_back(list.commands[position]));
    }
  }
}

}  // namespace braze::runtime
