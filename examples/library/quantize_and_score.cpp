// Quantizes a model to 4.5 bits a weight, and measures what that lost on a text.

#include <chmc/error.h>
#include <chmc/evaluate.h>
#include <chmc/quantize.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: quantize-and-score MODEL OUTPUT TEXT\n";
    return 2;
  }
  chmc::QuantizeOptions options;
  options.model = argv[1];
  options.output = argv[2];
  options.size.bpw = 4.5;
  options.recipe = "fast";
  options.report = false;
  try {
    const chmc::QuantizeResult made = chmc::quantize(options);
    const chmc::Evaluation scored =
        chmc::evaluate({.model = made.output, .reference = options.model, .text = {.file = argv[3]}});
    std::cout << "bpw " << made.sizes.bpw << "\nkl " << scored.comparison->kl.value << '\n';
  } catch (const chmc::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
