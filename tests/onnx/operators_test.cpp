#include "onnx/operators.h"

#include <gtest/gtest.h>

#include <map>

#include "base/file.h"
#include "base/format.h"

namespace braze::onnx {
namespace {

std::string operator_table() {
  std::map<std::string_view, std::vector<std::string_view>> domains;
  for (const std::string_view name : operator_names()) {
    const std::size_t dot = name.rfind('.');
    domains[dot == std::string_view::npos ? "ai.onnx" : name.substr(0, dot)].push_back(
        name.substr(dot + 1));
  }

  std::string table = "| Domain | Operators |\n|---|---|\n";
  for (const auto& [domain, names] : domains) {
    table += format("| `{}` | {} |\n", domain, join(names));
  }
  return table + "\n";
}

TEST(Operators, TheManualListsExactlyThoseThatExist) {
  const SharedBytes manual = map_file("docs/onnx.md");
  EXPECT_NE(manual.bytes.find(operator_table()), std::string_view::npos)
      << "docs/onnx.md needs this table:\n"
      << operator_table();
}

}  // namespace
}  // namespace braze::onnx
