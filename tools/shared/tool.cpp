#include "shared/tool.h"

#include <c10/util/Exception.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <utility>

#include "base/check.h"
#include "base/typed.h"
#include "chmc/progress.h"
#include "shared/arguments.h"
#include "shared/progress_display.h"

namespace chmc::tools {
namespace {

enum Status : uint8_t { kDone = 0, kFailed = 1, kBadInput = 2, kLimitMissed = 3, kInterrupted = 130 };

/// The first signal stops the job at a safe point; a second one ends the process.
void stop_on_signal(int signal) {
  request_stop();
  std::signal(signal, SIG_DFL);
}

void set_up_logs(const std::string& tool, bool quiet) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt(tool));
  spdlog::set_pattern(draws_bars() && !quiet ? "\r\033[K%n: %l: %v" : "%n: %l: %v");
  spdlog::set_level(quiet ? spdlog::level::warn : spdlog::level::info);
  if (!quiet) set_progress_listener(progress_display());
}

Status complain(Status status, std::string_view message) {
  spdlog::error("{}", message.substr(0, message.find('\n')));
  return status;
}

constexpr int kMostThreads = 4096;

template <typename T>
constexpr bool kRepeats = std::is_same_v<T, std::vector<std::string>>;

void store(std::string& value, std::string text) { value = std::move(text); }
void store(std::vector<std::string>& values, std::string text) { values.push_back(std::move(text)); }

template <typename T>
void read_into(T& value, const std::string& text, const std::string& name) {
  if constexpr (std::is_same_v<T, double>) {
    value = parse_number(text, name);
    if (value < 0) refuse("{} takes a number from 0 up, not {}", name, value);
  } else if constexpr (std::is_integral_v<T>) {
    const uint64_t number = parse_unsigned(text, name);
    if (!std::in_range<T>(number)) refuse("{} takes a number of fewer digits, not {}", name, number);
    value = static_cast<T>(number);
  } else {
    store(value, parse_name(text, name));
  }
}

template <typename T>
void read_into(std::optional<T>& value, const std::string& text, const std::string& name) {
  read_into(value.emplace(), text, name);
}

std::string path_of(const std::string& text, const std::string& name, bool may_be_standard_input) {
  std::string path = parse_path(text, name);
  if (path == "-" && !may_be_standard_input) refuse("{} takes a path, and cannot be a pipe (-)", name);
  return path;
}

/// Such as --output, or MODEL.
std::string last_name(const std::string& names) { return names.substr(names.find(',') + 1); }

}  // namespace

Tool::Tool(const std::string& name, const std::string& description, const std::string& examples, Runtime& runtime)
    : app_(std::make_unique<CLI::App>(description, name)), runtime_(runtime) {
  app_->footer("Examples:\n" + examples);
  app_->get_formatter()->enable_footer_formatting(false);
  app_->set_help_flag();
}

Tool::~Tool() = default;

// The parser only sorts the words: its own conversions read 0,05 as 5 and 010 as 8.
CLI::Option* Tool::add(const std::string& names, const std::string& kind, bool repeats, const Reader& read,
                       const std::string& help) {
  const CLI::callback_t read_all = [read, repeats, name = last_name(names)](const CLI::results_t& texts) {
    if (texts.size() > 1 && !repeats) refuse("{} is given {} times; give it once", name, texts.size());
    for (const std::string& text : texts) read(text, name);
    return true;
  };
  return app_->add_option(names, read_all, help)->type_name(kind)->take_all()->group(section_);
}

void Tool::required(const std::string& names, std::string& value, const std::string& help) {
  const Reader read = [&value](const std::string& text, const std::string& name) {
    value = path_of(text, name, /*may_be_standard_input=*/false);
  };
  add(names, "", /*repeats=*/false, read, help)->required();
}

template <typename T>
void Tool::path(const std::string& names, const std::string& kind, T& value, const std::string& help) {
  const Reader read = [&value, kind](const std::string& text, const std::string& name) {
    store(value, path_of(text, name, kind == "FILE"));
  };
  add(names, kind, kRepeats<T>, read, help);
}

template void Tool::path(const std::string&, const std::string&, std::string&, const std::string&);
template void Tool::path(const std::string&, const std::string&, std::vector<std::string>&, const std::string&);

template <typename T>
void Tool::option(const std::string& names, const std::string& kind, T& value, const std::string& help) {
  const Reader read = [&value](const std::string& text, const std::string& name) { read_into(value, text, name); };
  add(names, kind, kRepeats<T>, read, help);
}

template void Tool::option(const std::string&, const std::string&, std::string&, const std::string&);
template void Tool::option(const std::string&, const std::string&, std::vector<std::string>&, const std::string&);
template void Tool::option(const std::string&, const std::string&, int64_t&, const std::string&);
template void Tool::option(const std::string&, const std::string&, uint64_t&, const std::string&);
template void Tool::option(const std::string&, const std::string&, std::optional<int>&, const std::string&);
template void Tool::option(const std::string&, const std::string&, std::optional<int64_t>&, const std::string&);
template void Tool::option(const std::string&, const std::string&, std::optional<uint64_t>&, const std::string&);
template void Tool::option(const std::string&, const std::string&, std::optional<double>&, const std::string&);

void Tool::paths(const std::string& names, std::string& first, std::vector<std::string>& more,
                 const std::string& help) {
  const Reader read = [&first, &more](const std::string& text, const std::string& name) {
    (first.empty() ? first : more.emplace_back()) = parse_path(text, name);
  };
  add(names, "FILE", /*repeats=*/true, read, help);
}

void Tool::size(const std::string& names, const std::function<void(int64_t)>& set, const std::string& help) {
  const Reader read = [set](const std::string& text, const std::string& name) { set(parse_bytes(text, name)); };
  add(names, "SIZE", /*repeats=*/false, read, help);
}

void Tool::flag(const std::string& names, bool& value, const std::string& help) {
  const CLI::callback_t read_all = [&value, name = last_name(names)](const CLI::results_t& texts) {
    value = parse_switch(texts.front(), name);
    for (const std::string& text : texts) {
      if (parse_switch(text, name) != value) refuse("{} is given as both true and false", name);
    }
    return true;
  };
  app_->add_option(names, read_all, help)->expected(0)->take_all()->group(section_);
}

void Tool::parse(int argc, char** argv) {
  std::vector<std::string> words = checked_arguments({argv + 1, argv + argc}, [&](const std::string& name) {
    const CLI::Option* found = app_->get_option_no_throw(name);
    if (found == nullptr) return OptionKind::kUnknown;
    return found->get_items_expected_max() == 0 ? OptionKind::kFlag : OptionKind::kTakesValue;
  });
  std::ranges::reverse(words);  // The parser takes them from the back.
  app_->parse(words);
}

int Tool::run(int argc, char** argv, const std::function<Outcome()>& job) {
  section("General");
  flag("--json", json_, "Print the result as one JSON object");
  option("--device", "NAME", runtime_.device, "auto (the default), cpu, cuda or cuda:N");
  const Reader read_threads = [this](const std::string& text, const std::string& name) {
    read_into(runtime_.threads, text, name);
    if (runtime_.threads < 1 || runtime_.threads > kMostThreads) refuse("{} takes 1 to {}", name, kMostThreads);
  };
  add("--threads", "N", /*repeats=*/false, read_threads, "Default: one for each core");
  flag("--exact", runtime_.exact, "Multiply in fp32 even where 16-bit fixed point is faster");
  flag("-q,--quiet", quiet_, "No progress; only warnings and errors");
  app_->set_version_flag("--version", version_text, "Print the build and its devices")->group(section_);
  app_->set_help_flag("-h,--help", "Print this help")->group(section_);
  std::signal(SIGINT, stop_on_signal);
  std::signal(SIGTERM, stop_on_signal);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails the write, as a full disk does.
  try {
    parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app_->exit(request);
  } catch (const std::exception& error) {
    const std::string lead = app_->get_name() + ": ";  // Some of CLI11's messages have it already.
    const std::string_view message = error.what();
    std::cerr << lead << "error: " << message.substr(message.starts_with(lead) ? lead.size() : 0) << "; see --help\n";
    return kBadInput;
  }
  set_up_logs(app_->get_name(), quiet_);
  try {
    const Outcome outcome = job();
    if (!(std::cout << (json_ && !outcome.json.is_null() ? pretty_json(outcome.json) : outcome.text) << std::flush))
      return complain(kFailed, "cannot write the result");
    return outcome.missed.empty() ? kDone : complain(kLimitMissed, outcome.missed);
  } catch (const Interrupted& error) {
    return complain(kInterrupted, error.what());
  } catch (const InputError& error) {
    return complain(kBadInput, error.what());
  } catch (const c10::Error& error) {
    return complain(kFailed, error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    return complain(kFailed, "out of memory");
  } catch (const std::exception& error) {
    return complain(kFailed, error.what());
  }
}

}  // namespace chmc::tools
