// From LLVM IR text to an object, and from there into memory.
#include <elf.h>
#include <gtest/gtest.h>

#include <cmath>

#include "drivers/cpu/host.h"
#include "drivers/cpu/llvm_api.h"
#include "drivers/cpu/llvm_compiler.h"
#include "drivers/cpu/object.h"
#include "support/errors.h"

namespace braze::cpu {
namespace {

using testing::fails_with;

/// Has constants, a call to an import, the address of one, and a call to a function of its own.
constexpr const char* relocated = R"(
@table = constant [2 x double] [double 1.5, double 2.5]
declare double @cos(double)
declare double @sin(double)
define double @helper(double %x) noinline {
  %y = call double @cos(double %x)
  ret double %y
}
define double @lookup(i64 %i) {
  %p = getelementptr double, ptr @table, i64 %i
  %x = load double, ptr %p
  %y = call double @helper(double %x)
  %z = fmul double %y, 3.0
  ret double %z
}
define ptr @sine() {
  ret ptr @sin
}
)";

std::string compile(const std::string& text) {
  return LlvmCompiler(host_target()).compile({"test.ll", text}).bytes;
}

TEST(LlvmCompiler, ItsObjectsRunWithTheirConstantsAndCalls) {
  const LoadedObject object(compile(relocated));
  using Unary = double (*)(double);
  EXPECT_EQ(reinterpret_cast<double (*)(std::int64_t)>(object.functions().at("lookup"))(1),
            std::cos(2.5) * 3);
  EXPECT_EQ(reinterpret_cast<Unary (*)()>(object.functions().at("sine"))()(1), std::sin(1));
}

TEST(LlvmCompiler, IgnoresAByteOrderMarkAndCarriageReturns) {
  EXPECT_EQ(compile("\xEF\xBB\xBF"
                    "define void @f() {\r\n  ret void\r\n}\r\n"),
            compile("define void @f() {\n  ret void\n}\n"));
}

TEST(LlvmCompiler, AMistakeIsAnErrorWithTheLog) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"define void @f() {\n  rett void\n}", "test.ll:2:3"},
      {"define i32 @f() {\n  %a = add i32 %a, 1\n  ret i32 %a\n}", "%a = add"},
      {"define void @f() {\n  call void asm \"nonsense\", \"\"()\n  ret void\n}", "nonsense"},
  };
  for (const auto& mistake : cases) {
    EXPECT_TRUE(fails_with(ErrorKind::compile, mistake.second, [&] { compile(mistake.first); }));
  }

  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "-DN=4",
                         [] { LlvmCompiler(host_target()).compile({"test.ll", "", {"-DN=4"}}); }));
}

TEST(LlvmCompiler, ItsIdentityNamesTheLibraryAndTheProcessor) {
  const std::string identity = LlvmCompiler(device::named_target("x86-64")).identity();
  EXPECT_TRUE(identity.starts_with(llvm::library_path())) << identity;
  EXPECT_EQ(identity, LlvmCompiler(device::named_target("x86-64")).identity());
  EXPECT_NE(identity, LlvmCompiler(device::named_target("x86-64-v3")).identity());
}

TEST(LoadedObject, RefusesWhatAKernelCannotBe) {
  std::string foreign = compile(relocated);
  foreign[offsetof(Elf64_Ehdr, e_machine)] = EM_ARM;

  const std::vector<std::pair<std::string, const char*>> cases = {
      {"", "not an ELF file"},
      {foreign, "x86-64"},
      {compile("@counter = global i32 1"), "global variables"},
      {compile("declare void @puts() define void @f() { call void @puts() ret void }"), "'puts'"},
  };
  for (const auto& object : cases) {
    EXPECT_TRUE(fails_with(ErrorKind::compile, object.second, [&] { LoadedObject{object.first}; }));
  }
}

TEST(LoadedObject, RefusesEveryObjectThatIsCutShort) {
  const std::string whole = compile(relocated);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(fails_with(ErrorKind::compile, "cannot load",
                           [&] { LoadedObject{whole.substr(0, size)}; }));
  }
}

TEST(LoadedObject, SurvivesDamageToAnyByte) {
  const std::string whole = compile(relocated);
  int refused = 0;
  for (std::size_t position = 0; position < whole.size(); ++position) {
    for (const int flip : {0x01, 0x40, 0xff}) {
      std::string damaged = whole;
      damaged[position] ^= static_cast<char>(flip);
      try {
        const LoadedObject object(damaged);
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::compile) << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace braze::cpu
