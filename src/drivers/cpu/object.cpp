#include "drivers/cpu/object.h"

#include <elf.h>
#include <sys/mman.h>

#include <bit>
#include <cerrno>
#include <cstring>
#include <optional>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "drivers/cpu/imports.h"

namespace braze::cpu {
namespace {

/// Far more than any kernel, and small enough for 32-bit offsets to span it.
constexpr std::uint64_t max_image_bytes = std::uint64_t{1} << 28;
constexpr std::uint64_t max_alignment = 4096;

/// Each symbol has one of these in the image, since libm may lie beyond the reach of a call.
struct Stub {
  /// jmp *2(%rip), and a trap.
  std::uint8_t jump[8] = {0xff, 0x25, 2, 0, 0, 0, 0x0f, 0x0b};
  std::uint64_t address = 0;
};

template <typename... Values>
[[noreturn]] void reject(Pattern<Values...> pattern, const Values&... values) {
  fail(ErrorKind::compile, "cannot load a CPU kernel's object: {}",
       braze::format<Values...>(pattern, values...));
}

std::string_view part(std::string_view bytes, std::uint64_t offset, std::uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    reject("it is cut short: {} bytes at {} lie beyond {}", size, offset, bytes.size());
  }
  return bytes.substr(offset, size);
}

/// Copies, since the bytes need not be aligned.
template <typename Record>
std::vector<Record> records(std::string_view bytes) {
  std::vector<Record> result(bytes.size() / sizeof(Record));
  bytes.copy(reinterpret_cast<char*>(result.data()), result.size() * sizeof(Record));
  return result;
}

template <typename Item>
const Item& numbered(const std::vector<Item>& items, std::uint64_t number, const char* what) {
  if (number >= items.size()) {
    reject("it has no {} {}", what, number);
  }
  return items[number];
}

/// Writes a value at an offset in a section, both of which come from the file.
template <typename Field>
void patch(std::span<std::byte> section, std::uint64_t offset, std::uint64_t value) {
  if (offset > section.size() || sizeof(Field) > section.size() - offset) {
    reject("a relocation at {} lies beyond its section", offset);
  }
  if (!std::in_range<Field>(static_cast<std::int64_t>(value))) {
    reject("the target of the relocation at {} is out of reach", offset);
  }
  std::memcpy(&section[offset], &value, sizeof(Field));
}

/// The image is the stubs, and then every section that belongs in memory.
class Linker {
 public:
  explicit Linker(std::string_view file) : file_(file) {
    read_sections();
    read_symbols();
    lay_out();
  }

  std::size_t image_bytes() const { return image_bytes_; }

  void link(std::byte* image) {
    image_ = image;
    for (std::size_t number = 0; number < sections_.size(); ++number) {
      if (offsets_[number]) {
        const std::string_view bytes = contents(sections_[number]);
        std::memcpy(loaded(number).data(), bytes.data(), bytes.size());
      }
    }

    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type == SHT_RELA && numbered(offsets_, section.sh_info, "section")) {
        for (const Elf64_Rela& relocation : records<Elf64_Rela>(contents(section))) {
          relocate(loaded(section.sh_info), relocation);
        }
      }
    }
  }

  std::map<std::string, void*> functions() const {
    std::map<std::string, void*> result;
    for (const Elf64_Sym& symbol : symbols_) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && ELF64_ST_BIND(symbol.st_info) != STB_LOCAL &&
          symbol.st_shndx != SHN_UNDEF) {
        result.emplace(name(symbol), defined(symbol));
      }
    }
    return result;
  }

 private:
  std::string_view contents(const Elf64_Shdr& section) const {
    return part(file_, section.sh_offset, section.sh_size);
  }

  void read_sections() {
    if (!file_.starts_with(ELFMAG)) {
      reject("it is not an ELF file");
    }

    const Elf64_Ehdr header = records<Elf64_Ehdr>(part(file_, 0, sizeof header)).front();
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB ||
        header.e_type != ET_REL || header.e_machine != EM_X86_64 ||
        header.e_shentsize != sizeof(Elf64_Shdr)) {
      reject("it is not a relocatable object for x86-64");
    }
    sections_ =
        records<Elf64_Shdr>(part(file_, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)));
  }

  void read_symbols() {
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type == SHT_SYMTAB) {
        symbols_ = records<Elf64_Sym>(contents(section));
        names_ = contents(numbered(sections_, section.sh_link, "section"));
        return;
      }
    }
  }

  void lay_out() {
    // One to spare, so that no image is empty.
    image_bytes_ = (symbols_.size() + 1) * sizeof(Stub);

    for (const Elf64_Shdr& section : sections_) {
      std::optional<std::size_t>& offset = offsets_.emplace_back();
      if ((section.sh_flags & SHF_ALLOC) == 0) {
        continue;
      }
      if ((section.sh_flags & SHF_WRITE) != 0 && section.sh_size > 0) {
        reject("it has global variables or tables of addresses, which a kernel cannot have");
      }

      const std::uint64_t alignment = std::max<std::uint64_t>(section.sh_addralign, 1);
      if (!std::has_single_bit(alignment) || alignment > max_alignment) {
        reject("a section asks to be aligned to {} bytes", alignment);
      }
      offset = (image_bytes_ + alignment - 1) / alignment * alignment;
      image_bytes_ = *offset + contents(section).size();
      if (image_bytes_ > max_image_bytes) {
        reject("it is larger than {} bytes", max_image_bytes);
      }
    }
  }

  std::span<std::byte> loaded(std::uint64_t section) const {
    const std::optional<std::size_t> offset = numbered(offsets_, section, "section");
    if (!offset) {
      reject("it refers to section {}, which does not belong in memory", section);
    }
    return {image_ + *offset, sections_[section].sh_size};
  }

  std::string_view name(const Elf64_Sym& symbol) const {
    return part(names_, symbol.st_name, names_.find('\0', symbol.st_name) - symbol.st_name);
  }

  std::byte* defined(const Elf64_Sym& symbol) const {
    const std::span<std::byte> section = loaded(symbol.st_shndx);
    if (symbol.st_value > section.size()) {
      reject("the symbol '{}' lies beyond its section", name(symbol));
    }
    return section.data() + symbol.st_value;
  }

  const void* imported(const Elf64_Sym& symbol) const {
    const void* address = find_import(name(symbol));
    if (address == nullptr) {
      reject("it uses '{}', which is not among the functions that a kernel can call", name(symbol));
    }
    return address;
  }

  void relocate(std::span<std::byte> section, const Elf64_Rela& relocation) {
    const std::uint64_t number = ELF64_R_SYM(relocation.r_info);
    const Elf64_Sym& symbol = numbered(symbols_, number, "symbol");
    const bool is_import = symbol.st_shndx == SHN_UNDEF;

    const auto address =
        reinterpret_cast<std::uint64_t>(is_import ? imported(symbol) : defined(symbol));
    const Stub* stub = new (image_ + number * sizeof(Stub)) Stub{.address = address};

    const std::uint64_t offset = relocation.r_offset;
    const auto patch_distance = [&](std::uint64_t target) {
      const std::uint64_t here = reinterpret_cast<std::uint64_t>(section.data()) + offset;
      patch<std::int32_t>(section, offset, target + relocation.r_addend - here);
    };

    switch (ELF64_R_TYPE(relocation.r_info)) {
      case R_X86_64_64:
        return patch<std::int64_t>(section, offset, address + relocation.r_addend);
      case R_X86_64_PC32:
      case R_X86_64_PLT32:
        return patch_distance(is_import ? reinterpret_cast<std::uint64_t>(stub) : address);
      case R_X86_64_GOTPCREL:
      case R_X86_64_GOTPCRELX:
      case R_X86_64_REX_GOTPCRELX:
        return patch_distance(reinterpret_cast<std::uint64_t>(&stub->address));
      default:
        reject("it has a relocation of type {}", ELF64_R_TYPE(relocation.r_info));
    }
  }

  std::string_view file_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Elf64_Sym> symbols_;
  std::string_view names_;
  /// Of each section, in the image.
  std::vector<std::optional<std::size_t>> offsets_;
  std::size_t image_bytes_ = 0;
  std::byte* image_ = nullptr;
};

}  // namespace

LoadedObject::LoadedObject(std::string_view bytes) {
  Linker linker(bytes);
  const std::size_t size = linker.image_bytes();

  void* image = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (image == MAP_FAILED) {
    fail(ErrorKind::out_of_memory, "cannot map {} bytes for a CPU kernel", size);
  }
  memory_.reset(image, [size](void* mapped) { munmap(mapped, size); });

  linker.link(static_cast<std::byte*>(image));
  functions_ = linker.functions();
  if (mprotect(image, size, PROT_READ | PROT_EXEC) != 0) {
    fail(ErrorKind::device, "cannot make a CPU kernel executable: {}",
         std::generic_category().message(errno));
  }
}

}  // namespace braze::cpu
