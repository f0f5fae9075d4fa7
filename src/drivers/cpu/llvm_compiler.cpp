#include "drivers/cpu/llvm_compiler.h"

#include <sys/stat.h>

#include <memory>

#include "base/error.h"
#include "base/fork_guard.h"
#include "drivers/cpu/llvm_api.h"

namespace braze::cpu {
namespace {

/// Kernels arrive vectorised and with their indices simplified, so little is left to do: put local
/// buffers in registers, before and after unrolling, and remove what is repeated or invariant.
/// instcombine is absent because no spelling of it both parses in LLVM 16 and cannot abort in 18.
constexpr const char* passes =
    "always-inline,function(sroa,early-cse,simplifycfg,loop-mssa(licm),"
    "loop-unroll<O2;no-partial;no-runtime;no-peeling>,sroa,early-cse<memssa>,instsimplify,adce,"
    "simplifycfg)";

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

/// One source on its way through LLVM. It shares nothing with others, so they can run together.
class Compilation {
 public:
  Compilation(const device::Source& source, const device::Target& target, llvm::Machine* machine)
      : source_(source),
        context_(api_.LLVMContextCreate(), api_.LLVMContextDispose),
        machine_(machine) {
    // Without a handler, LLVM prints an error and exits.
    api_.LLVMContextSetDiagnosticHandler(context_.get(), note_diagnostic, this);
    parse();

    const Owned<llvm::Layout> layout(api_.LLVMCreateTargetDataLayout(machine_),
                                     api_.LLVMDisposeTargetData);
    api_.LLVMSetTarget(module_, target.triple.c_str());
    api_.LLVMSetModuleDataLayout(module_, layout.get());
  }

  /// Gives the object file.
  std::string run() {
    optimize();
    return emit_object();
  }

 private:
  void optimize() {
    const Owned<llvm::PassOptions> options(api_.LLVMCreatePassBuilderOptions(),
                                           api_.LLVMDisposePassBuilderOptions);
    if (llvm::Failure* failure = api_.LLVMRunPasses(module_, passes, machine_, options.get())) {
      const Owned<char> message(api_.LLVMGetErrorMessage(failure), api_.LLVMDisposeErrorMessage);
      fail(ErrorKind::compile, "LLVM cannot optimise {}: {}", source_.name, message.get());
    }
  }

  std::string emit_object() {
    llvm::MemoryBuffer* buffer = nullptr;
    char* message = nullptr;
    const int status = api_.LLVMTargetMachineEmitToMemoryBuffer(
        machine_, module_, llvm::object_file, &message, &buffer);

    const Owned<llvm::MemoryBuffer> object(buffer, api_.LLVMDisposeMemoryBuffer);
    check(status, message);
    return {api_.LLVMGetBufferStart(buffer), api_.LLVMGetBufferSize(buffer)};
  }

  static void note_diagnostic(llvm::Diagnostic* diagnostic, void* compilation) {
    Compilation& self = *static_cast<Compilation*>(compilation);
    if (self.api_.LLVMGetDiagInfoSeverity(diagnostic) == llvm::severity_error) {
      self.errors_ += self.take(self.api_.LLVMGetDiagInfoDescription(diagnostic)) + "\n";
    }
  }

  std::string take(char* message) const {
    const Owned<char> owned(message, api_.LLVMDisposeMessage);
    return message != nullptr ? message : "";
  }

  void check(int status, char* message) const {
    const std::string text = errors_ + take(message);
    if (status != 0 || !errors_.empty()) {
      fail(ErrorKind::compile, "LLVM cannot compile {}:\n{}", source_.name, text);
    }
  }

  void parse() {
    std::string_view text = source_.text;
    if (constexpr std::string_view mark = "\xEF\xBB\xBF"; text.starts_with(mark)) {
      text.remove_prefix(mark.size());
    }

    // The parser takes over the buffer.
    llvm::MemoryBuffer* buffer = api_.LLVMCreateMemoryBufferWithMemoryRangeCopy(
        text.data(), text.size(), source_.name.c_str());
    char* message = nullptr;
    int status = api_.LLVMParseIRInContext(context_.get(), buffer, &module_, &message);
    check(status, message);

    message = nullptr;
    status = api_.LLVMVerifyModule(module_, llvm::return_status, &message);
    check(status, message);
  }

  const llvm::Api& api_ = llvm::api();
  const device::Source& source_;
  std::string errors_;
  Owned<llvm::Context> context_;
  llvm::Machine* machine_;
  /// The context owns it.
  llvm::Module* module_ = nullptr;
};

}  // namespace

LlvmCompiler::LlvmCompiler(device::Target target) : target_(std::move(target)) {
  const ForkGuard guard;
  const std::string& path = llvm::library_path();

  // An upgrade changes the file's size or time.
  struct stat status{};
  stat(path.c_str(), &status);
  identity_ = braze::format("{} {} {} {} {} {} {}", path, status.st_size, status.st_mtime,
                            target_.triple, target_.processor, target_.features, passes);
}

device::Binary LlvmCompiler::compile(const device::Source& source) {
  if (!source.options.empty()) {
    fail_argument("cannot compile {} with {}: LLVM IR takes no options", source.name,
                  join(source.options, " "));
  }

  const ForkGuard guard;
  Machine machine = take_machine();
  device::Binary binary{.bytes = Compilation(source, target_, machine.get()).run()};

  const std::scoped_lock lock(mutex_);
  idle_machines_.push_back(std::move(machine));
  return binary;
}

LlvmCompiler::Machine LlvmCompiler::take_machine() {
  if (const std::scoped_lock lock(mutex_); !idle_machines_.empty()) {
    Machine machine = std::move(idle_machines_.back());
    idle_machines_.pop_back();
    return machine;
  }

  const llvm::Api& api = llvm::api();
  llvm::Target* back_end = nullptr;
  char* message = nullptr;
  if (api.LLVMGetTargetFromTriple(target_.triple.c_str(), &back_end, &message) != 0) {
    const Owned<char> reason(message, api.LLVMDisposeMessage);
    fail(ErrorKind::compile, "LLVM cannot compile for {}:\n{}", target_.triple, reason.get());
  }
  return {api.LLVMCreateTargetMachine(back_end, target_.triple.c_str(), target_.processor.c_str(),
                                      target_.features.c_str(), llvm::level_default,
                                      llvm::position_independent, llvm::small_code_model),
          api.LLVMDisposeTargetMachine};
}

std::string describe_llvm() {
  const ForkGuard guard;
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  llvm::api().LLVMGetVersion(&major, &minor, &patch);
  return braze::format("{}.{}.{} ({})", major, minor, patch, llvm::library_path());
}

}  // namespace braze::cpu
