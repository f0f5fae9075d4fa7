#include "drivers/gpu/rtc.h"

#include "base/error.h"
#include "drivers/gpu/prelude.h"

namespace braze::gpu {

RtcProgram::RtcProgram(const RtcApi& api, const device::Source& source)
    : api_(api), source_(source) {
  std::vector<const char*> names = {prelude_name};
  std::vector<const char*> texts = {prelude_text};
  for (const device::Header& header : source.headers) {
    names.push_back(header.name.c_str());
    texts.push_back(header.text.c_str());
  }
  check(api.create(&handle_, source.text.c_str(), source.name.c_str(), names.size(), texts.data(),
                   names.data()));
}

bool RtcProgram::compile(const std::vector<std::string>& options) {
  for (const std::string& name : source_.instantiations) {
    check(api_.add_name(handle_, name.c_str()));
  }
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) {
    pointers.push_back(option.c_str());
  }
  outcome_ = api_.compile(handle_, pointers.size(), pointers.data());
  return outcome_ == success;
}

std::string RtcProgram::log() const {
  std::string text = output(api_.get_log_size, api_.get_log);
  text.erase(text.find_last_not_of(std::string_view("\0\n ", 3)) + 1);
  return text.empty() && outcome_ != success ? api_.get_error_string(outcome_) : text;
}

device::Binary RtcProgram::binary() const {
  device::Binary binary{.bytes = output(api_.get_code_size, api_.get_code), .log = log()};
  for (const std::string& name : source_.instantiations) {
    const char* lowered = nullptr;
    check(api_.get_lowered_name(handle_, name.c_str(), &lowered));
    binary.symbols.emplace_back(lowered);
  }
  return binary;
}

std::string RtcProgram::output(Result (*get_size)(ProgramHandle, std::size_t*),
                               Result (*get)(ProgramHandle, char*)) const {
  std::size_t size = 0;
  check(get_size(handle_, &size));
  std::string bytes(size, '\0');
  if (size > 0) {
    check(get(handle_, bytes.data()));
  }
  return bytes;
}

void RtcProgram::check(Result result) const {
  if (result != success) {
    fail(ErrorKind::compile, "cannot compile {}: {}", source_.name, api_.get_error_string(result));
  }
}

}  // namespace braze::gpu
