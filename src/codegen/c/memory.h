// Buffers, loads and stores in C.
//
// Global and shared vectors move in chunks of up to 16 bytes, one instruction each. Local buffers
// are arrays that are read and written a part at a time, which lets them live in registers.
#pragma once

#include "codegen/c/dialect.h"
#include "codegen/c/indices.h"
#include "codegen/c/library.h"
#include "codegen/c/values.h"

namespace braze::codegen::c {

class Memory {
 public:
  Memory(const loops::Kernel& kernel, const Dialect& dialect, const Library& library,
         const Indices& indices, Writer& writer);

  std::string name(loops::BufferId id) const;
  /// The type of a global or shared buffer, as a pointer to `pointee`.
  std::string pointer_type(loops::BufferId id, const std::string& pointee) const;
  /// An operand that says where a swizzled buffer keeps that element.
  std::string swizzled(loops::BufferId id, const Expr& index) const;

  /// For a matrix instruction or an intrinsic: a u32, to which no swizzle is applied.
  std::string shared_address(loops::BufferId id, const Expr& index) const;

  void allocate(loops::BufferId id);
  Parts load(const loops::Access& access, const Type& type);
  void store(const loops::Access& access, const Type& type, const Parts& parts);
  void add_atomically(std::string_view function, const loops::Access& access,
                      const std::string& value);
  void start_copy(const loops::AsyncCopy& copy);

 private:
  struct Use {
    bool written = false;
    /// A local buffer of 16-bit floats that is only ever accessed by whole pairs is made of those.
    bool paired = false;
  };

  /// Empty if the condition always holds.
  std::string guard(const Expr& condition) const;
  /// Of that lane, in a global or shared buffer.
  std::string address_of(const loops::Access& access, int lane = 0) const;
  /// The thing of `bytes` bytes that starts at that lane.
  std::string memory_at(const loops::Access& access, int lane, int bytes) const;
  std::string element_at(const loops::Access& access, int lane) const;
  bool is_pinned(loops::BufferId id) const;
  std::string predicated_load(loops::BufferId id, int bytes) const;

  Parts load_elements(const loops::Access& access, const Type& type) const;
  void store_elements(const loops::Access& access, const Type& type, const Parts& parts);

  void load_chunk(const loops::Access& access, const Type& type, int first, Parts& parts);
  void store_chunk(const loops::Access& access, const Type& type, int first, const Parts& parts);
  template <typename Move>
  void move_cut_chunk(const loops::Access& access, const Type& type, int first, const Move& move);

  const loops::Kernel& kernel_;
  const Dialect& dialect_;
  const Library& library_;
  const Indices& indices_;
  Writer& writer_;
  std::vector<Use> uses_;
};

}  // namespace braze::codegen::c
