// chmc-logits MODEL TOKENS.safetensors OUT.safetensors: reads the tensor "tokens" and writes the tensor "logits".

#include <exception>
#include <iostream>

#include "format/open.h"
#include "format/safetensors.h"
#include "support/logits.h"

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: chmc-logits MODEL TOKENS.safetensors OUT.safetensors\n";
    return 2;
  }
  try {
    const chmc::Tensor tokens = chmc::SafetensorsReader(argv[2]).read("tokens");
    chmc::save_tensors(argv[3], {{"logits", chmc::test::all_logits(chmc::open_model(argv[1]), tokens)}});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
