#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "chmc/runtime.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace chmc::tools {

/// What a tool prints to stdout: one of the two forms.
struct Outcome {
  Json json;
  std::string text;
  std::string missed;  // if set, a limit that the result did not keep
};

/// A command line, with the options that all tools have. The parser's slow header stays behind it.
class Tool {
 public:
  Tool(const std::string& name, const std::string& description, const std::string& examples, Runtime& runtime);
  ~Tool();
  Tool(const Tool&) = delete;
  Tool& operator=(const Tool&) = delete;

  /// The options after this call are listed under that heading.
  void section(const std::string& heading) { section_ = heading; }

  /// The path of a model, an input or an output.
  void required(const std::string& names, std::string& value, const std::string& help);
  /// `kind` stands for the value in the help. Numbers may not be negative. An option for a vector may be repeated.
  template <typename T>
  void option(const std::string& names, const std::string& kind, T& value, const std::string& help);
  /// The same for one path or several. Only a FILE may be -, for standard input.
  template <typename T>
  void path(const std::string& names, const std::string& kind, T& value, const std::string& help);
  /// A FILE that may be repeated.
  void paths(const std::string& names, std::string& first, std::vector<std::string>& more, const std::string& help);
  /// A size as parse_size() takes it.
  void size(const std::string& names, const std::function<void(int64_t)>& set, const std::string& help);
  void flag(const std::string& names, bool& value, const std::string& help);

  /// Parses, runs the job with progress on stderr, and prints. Returns the exit status: 0 done, 1 failed, 2 bad usage
  /// or input, 3 a limit missed, 130 interrupted.
  int run(int argc, char** argv, const std::function<Outcome()>& job);

 private:
  /// Takes one value as typed, with the name of its option.
  using Reader = std::function<void(const std::string& text, const std::string& name)>;

  CLI::Option* add(const std::string& names, const std::string& kind, bool repeats, const Reader& read,
                   const std::string& help);
  void parse(int argc, char** argv);

  std::unique_ptr<CLI::App> app_;
  std::string section_ = "Options";
  Runtime& runtime_;
  bool json_ = false;
  bool quiet_ = false;
};

}  // namespace chmc::tools
