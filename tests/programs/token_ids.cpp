// chmc-token-ids FOLDER TEXTS.json: prints what the folder's tokenizer makes of a JSON list of texts, for the tests
// that compare it with tokenizers and transformers.

#include <exception>
#include <iostream>
#include <string_view>

#include "base/files.h"
#include "base/json.h"
#include "text/tokenizer.h"
#include "text/tokenizer_files.h"

int main(int argc, char** argv) try {
  using namespace chmc;
  if (argc != 3) {
    std::cerr << "usage: chmc-token-ids FOLDER TEXTS.json\n";
    return 2;
  }
  SideFiles files;
  for (const auto& file : fs::directory_iterator(argv[1])) files[file.path().filename()] = read_file(file.path());
  const Tokenizer tokenizer(tokenizer_description(files));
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
