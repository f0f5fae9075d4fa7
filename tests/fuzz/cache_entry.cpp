// The input is what follows an entry's checksum. Its first field is a CPU kernel's object file.
#include "drivers/cpu/object.h"
#include "jit/digest.h"
#include "jit/disk_cache.h"
#include "tests/fuzz/fuzz.h"

namespace braze::fuzz {
namespace {

const std::string header = "braze cache 1\n";

std::string sealed(const std::string& key, const std::string& body) {
  return jit::Digest().add(key).add(body).hex() + body;
}

std::string field(const std::string& text) {
  return std::to_string(text.size()) + ":" + text;
}

}  // namespace
}  // namespace braze::fuzz

int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace braze;
  using namespace braze::fuzz;

  // An entry that is imported is read as one on disk is.
  const std::string key = "key";
  jit::DiskCache::import(header + sealed(header, field(key) + field(sealed(key, {data, size}))));
  const auto record = jit::DiskCache("", 0).find(key);
  return record && !record->empty() ? may_refuse([&] { cpu::LoadedObject(record->front()); }) : 0;
}
