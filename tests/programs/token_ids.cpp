// chmc-token-ids TOKENIZER.json TEXTS.json: prints what our tokenizer makes of a JSON list of texts, for the tests
// that compare it with the `tokenizers` library.

#include <exception>
#include <iostream>
#include <string_view>

#include "base/files.h"
#include "base/json.h"
#include "text/tokenizer.h"

int main(int argc, char** argv) try {
  using namespace chmc;
  if (argc != 3) {
    std::cerr << "usage: chmc-token-ids TOKENIZER.json TEXTS.json\n";
    return 2;
  }
  const Tokenizer tokenizer(parse_json(read_file(argv[1]), argv[1]));
  Json result = {{"size", tokenizer.size()}, {"bos", nullptr}};
  if (const auto bos = tokenizer.bos()) result["bos"] = *bos;
  for (const Json& text : parse_json(read_file(argv[2]), argv[2])) {
    result["parsed"].push_back(tokenizer.encode(text.get<std::string_view>()));
    result["plain"].push_back(tokenizer.encode(text.get<std::string_view>(), SpecialTokens::kPlainText));
  }
  std::cout << result << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
