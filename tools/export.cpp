#include "chmc/export.h"

#include "shared/plan_options.h"
#include "shared/results.h"

int main(int argc, char** argv) {
  using namespace chmc;
  ExportOptions options;
  tools::Tool tool("chmc-export",
                   "Writes a model in any format that chmc reads as a dense Hugging Face folder or as GGUF.",
                   "  chmc-export smol.chmc -o smol-dense\n"
                   "  chmc-export smol.chmc -o smol.gguf --type Q8_0",
                   options.runtime);
  tool.required("MODEL", options.model, tools::kModelHelp);
  tool.required("-o,--output", options.output, "x.gguf, or a folder");
  tool.option(
      "--type", "NAME", options.type,
      "F32, F16, BF16 or, for GGUF, Q8_0. Default: the original's, or for a quantized model the closest that runs");
  tool.size("--split-size", [&](int64_t bytes) { options.split_bytes = bytes; }, "Most bytes in one shard");
  tool.option("--pre-tokenizer", "NAME", options.pre_tokenizer,
              "GGUF's tokenizer.ggml.pre, where it is not recognised");
  tool.flag("--force", options.force, "Replace the output if it exists");
  return tool.run(argc, argv, [&] {
    const ExportResult result = export_model(options);
    return tools::Outcome{.json = {{"output", result.output}, {"type", result.type}, {"file_bytes", result.file_bytes}},
                          .text = tools::fact("wrote", result.output) + tools::fact("type", result.type) +
                                  tools::fact("size", size_text(result.file_bytes))};
  });
}
