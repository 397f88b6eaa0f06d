#include "chmc/analyze.h"

#include <sstream>

#include "base/suggest.h"
#include "base/typed.h"
#include "shared/plan_options.h"
#include "shared/results.h"

int main(int argc, char** argv) {
  using namespace chmc;
  AnalyzeOptions options;
  std::vector<std::string> lists;
  tools::Tool tool("chmc-analyze",
                   "Measures the geometry of a model and what compression did to it, and draws that on one page.",
                   "  chmc-analyze HuggingFaceTB/SmolLM-135M --compressed smol.chmc -o report.html\n"
                   "  chmc-analyze HuggingFaceTB/SmolLM-135M --instruments cone,kv_cache -o cone.html --json",
                   options.runtime);
  tool.required("MODEL", options.model, tools::kModelHelp);
  tool.required("-o,--output", options.output, "The HTML page to write");
  tool.path("--compressed", "MODEL", options.compressed, "A compressed copy of the model, to compare with it");
  tool.option("--instruments", "A,B", lists,
              "Any of cone, weight_spectrum, topology, kv_cache and, with --compressed, block_drift, layer_drift, "
              "accumulation. Default: all");
  tool.flag("--force", options.force, "Replace the page if it exists");
  tool.section("Text");
  tool.path("--text", "FILE", options.text,
            "Text, JSON Lines, JSON or Parquet; - for standard input. Default: WikiText-2's test split");
  tool.option("--field", "NAME", options.field, "The field of the records that holds the text");
  tool.option("--tokens", "N", options.tokens, "Tokens to take from its start. Default: 2048");
  return tool.run(argc, argv, [&] {
    for (const std::string& list : lists) {
      std::istringstream names(list + ",");
      for (std::string name; std::getline(names, name, ',');)
        options.instruments.push_back(lower_case(parse_name(name, "--instruments")));
    }
    const Analysis analysis = analyze(options);
    tools::Outcome outcome{.json = Json::parse(analysis.json)};
    for (const Finding& finding : analysis.findings) outcome.text += tools::fact(finding.instrument, finding.sentence);
    outcome.text += tools::fact("wrote", analysis.output);
    return outcome;
  });
}
