#include "chmc/quantize.h"
#include "shared/plan_options.h"
#include "shared/results.h"

int main(int argc, char** argv) {
  using namespace chmc;
  QuantizeOptions options;
  std::string format;
  bool measure = false;
  tools::Tool tool("chmc-bpw", "Prints the grid, rank and bits that each layer would get, from the config alone.",
                   "  chmc-bpw HuggingFaceTB/SmolLM-135M --recipe study\n"
                   "  chmc-bpw HuggingFaceTB/SmolLM2-135M --format gguf --size 90MB --measure",
                   options.runtime);
  tool.required("MODEL", options.model, tools::kModelHelp);
  tool.option("--format", "NAME", format, "hf, gguf or chmc. Default: hf, or chmc for a recipe that names its grid");
  tool.flag("--measure", measure, "Read the weights, and print the plan that chmc-quantize would use");
  tools::add_plan_options(tool, options);
  return tool.run(argc, argv, [&] {
    const Sizes sizes = plan_sizes(options, format, measure);
    tools::Outcome outcome{.text = tools::layer_table(tools::all_layers(sizes)) + "\n"};
    tools::add_sizes(outcome, sizes);
    return outcome;
  });
}
