// Continues a text with a decoder that has its past keys and values, such as
// HuggingFaceTB/SmolLM2-135M-Instruct:
//
//   generate onnx/model.onnx tokenizer.json "The capital of France is" 20
#include <braze/program.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>

namespace {

using Ids = std::vector<std::int64_t>;

/// The bytes of each token. The file spells an unprintable byte as a character from U+0100 on.
std::vector<std::string> read_vocabulary(const std::string& path) {
  std::string byte_of(256, 0);
  std::iota(byte_of.begin(), byte_of.end(), 0);
  for (int byte = 0; byte < 256; ++byte) {
    if (byte <= ' ' || (byte >= 127 && byte <= 160) || byte == 173) {
      byte_of += static_cast<char>(byte);
    }
  }

  std::ifstream file(path);
  if (!file) {
    throw std::runtime_error("cannot read '" + path + "'");
  }
  const auto spellings = nlohmann::json::parse(file).at("model").at("vocab");
  std::vector<std::string> tokens(spellings.size());
  for (const auto& [spelling, id] : spellings.items()) {
    for (std::size_t i = 0; i < spelling.size(); ++i) {
      const unsigned first = static_cast<unsigned char>(spelling[i]);
      tokens.at(id) +=
          byte_of.at(first < 128 ? first : (first & 31) << 6 | (spelling.at(++i) & 63));
    }
  }
  return tokens;
}

/// Takes the longest token each time, which is nearly always what the real tokenizer does.
Ids encode(std::string_view text, const std::vector<std::string>& tokens) {
  Ids ids;
  while (!text.empty()) {
    const auto fit = [&](const std::string& token) {
      return text.starts_with(token) ? token.size() : 0;
    };
    const auto longest = std::ranges::max_element(tokens, {}, fit);
    ids.push_back(longest - tokens.begin());
    text.remove_prefix(std::max<std::size_t>(fit(*longest), 1));
  }
  return ids;
}

}  // namespace

int main(int count, char** arguments) try {
  int wanted = -1;
  if (count != 5 || *arguments[3] == 0 || !(std::istringstream(arguments[4]) >> wanted) ||
      wanted < 0) {
    std::cerr << "usage: generate MODEL.onnx tokenizer.json TEXT TOKENS\n";
    return 2;
  }
  const braze::Program model = braze::load(arguments[1]);
  const std::vector<std::string> tokens = read_vocabulary(arguments[2]);
  const Ids ids = encode(arguments[3], tokens);

  braze::Decoding request = model.decoding(std::ssize(ids) + wanted);
  const auto prompt = braze::Tensor::from_host(model.device(), {1, std::ssize(ids)}, ids);
  braze::Generation generation = request.generate({{"input_ids", prompt}}, {.max_tokens = wanted});
  std::cout << arguments[3];
  while (const std::optional<Ids> next = generation.next()) {
    std::cout << tokens.at(next->front()) << std::flush;
  }
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
