#include "chmc/error.h"
#include "chmc/evaluate.h"
#include "shared/plan_options.h"
#include "shared/results.h"

int main(int argc, char** argv) {
  using namespace chmc;
  EvaluateOptions options;
  std::optional<double> max_ratio;
  std::optional<double> max_kl;
  tools::Tool tool("chmc-eval-ppl",
                   "Measures a model's perplexity and, beside a reference, how far it strays from that.",
                   "  chmc-eval-ppl HuggingFaceTB/SmolLM-135M --protocol study\n"
                   "  chmc-eval-ppl smol.gguf --reference HuggingFaceTB/SmolLM2-135M --text notes.txt --max-kl 0.05",
                   options.runtime);
  tool.required("MODEL", options.model, tools::kModelHelp);
  tool.path("--reference", "MODEL", options.reference, "Also report the perplexity ratio, KL and same-top-token share");
  tool.option("--max-ratio", "X", max_ratio, "Exit with status 3 if the perplexity ratio is above this");
  tool.option("--max-kl", "X", max_kl, "Exit with status 3 if the KL is above this");
  tool.section("Text");
  tool.path("--text", "FILE", options.text.file,
            "Text, JSON Lines, JSON or Parquet; - for standard input. Default: WikiText-2's test split");
  tool.option("--field", "NAME", options.text.field, "The field of the records that holds the text");
  tool.option("--protocol", "NAME", options.text.protocol, "How the text is cut: default, gptq, study or llama.cpp");
  tool.option("--window", "N", options.text.window, "Tokens read at once. Default: the protocol's");
  tool.option("--stride", "N", options.text.stride, "Tokens from one window to the next");
  tool.option("--max-tokens", "N", options.text.max_tokens, "Read only this many tokens of the text; 0 for all");
  return tool.run(argc, argv, [&] {
    if ((max_ratio || max_kl) && options.reference.empty())
      throw InputError("--max-ratio and --max-kl need --reference");
    const Evaluation evaluation = evaluate(options);
    tools::Outcome outcome;
    tools::add_evaluation(outcome, evaluation);
    const Comparison comparison = evaluation.comparison.value_or(Comparison());
    tools::hold_to_limit(outcome, "perplexity ratio", comparison.perplexity_ratio.value, max_ratio);
    tools::hold_to_limit(outcome, "KL", comparison.kl.value, max_kl);
    return outcome;
  });
}
