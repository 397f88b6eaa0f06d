#include "shared/tool.h"

#include <c10/util/Exception.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "chmc/error.h"
#include "chmc/progress.h"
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

}  // namespace

Tool::Tool(const std::string& name, const std::string& description, const std::string& examples, Runtime& runtime)
    : app_(std::make_unique<CLI::App>(description, name)), runtime_(runtime) {
  app_->footer("Examples:\n" + examples);
  app_->get_formatter()->enable_footer_formatting(false);
  app_->set_help_flag();
}

Tool::~Tool() = default;

void Tool::required(const std::string& names, std::string& value, const std::string& help) {
  app_->add_option(names, value, help)->required()->type_name("")->group(section_);
}

template <typename T>
void Tool::option(const std::string& names, const std::string& kind, T& value, const std::string& help) {
  CLI::Option* added = app_->add_option(names, value, help)->type_name(kind)->allow_extra_args(false)->group(section_);
  if constexpr (!std::is_same_v<T, std::string> && !std::is_same_v<T, std::vector<std::string>>) {
    added->check([](const std::string& text) {
      // CLI11 drops commas, and would read 0,05 as 5.
      if (std::is_same_v<T, std::optional<double>> && text.find(',') != std::string::npos)
        return "takes a point for decimals, not " + text;
      return text.starts_with('-') || text == "nan" ? "takes a number from 0 up, not " + text : "";
    });
  }
}

template void Tool::option(const std::string&, const std::string&, std::string&, const std::string&);
template void Tool::option(const std::string&, const std::string&, std::vector<std::string>&, const std::string&);
template void Tool::option(const std::string&, const std::string&, int64_t&, const std::string&);
template void Tool::option(const std::string&, const std::string&, uint64_t&, const std::string&);
template void Tool::option(const std::string&, const std::string&, std::optional<int>&, const std::string&);
template void Tool::option(const std::string&, const std::string&, std::optional<int64_t>&, const std::string&);
template void Tool::option(const std::string&, const std::string&, std::optional<uint64_t>&, const std::string&);
template void Tool::option(const std::string&, const std::string&, std::optional<double>&, const std::string&);

void Tool::size(const std::string& names, const std::function<void(int64_t)>& set, const std::string& help) {
  app_->add_option_function<std::string>(
          names, [set](const std::string& text) { set(parse_size(text)); }, help)
      ->type_name("SIZE")
      ->group(section_);
}

void Tool::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help)->group(section_);
}

int Tool::run(int argc, char** argv, const std::function<Outcome()>& job) {
  section("General");
  flag("--json", json_, "Print the result as one JSON object");
  option("--device", "NAME", runtime_.device, "auto (the default), cpu, cuda or cuda:N");
  app_->add_option("--threads", runtime_.threads, "Default: one for each core")
      ->type_name("N")
      ->check(CLI::Range(1, 4096).description(""))
      ->group(section_);
  flag("--exact", runtime_.exact, "Multiply in fp32 even where 16-bit fixed point is faster");
  flag("-q,--quiet", quiet_, "No progress; only warnings and errors");
  app_->set_version_flag("--version", version_text, "Print the build and its devices")->group(section_);
  app_->set_help_flag("-h,--help", "Print this help")->group(section_);
  app_->parse_complete_callback([&] { set_up_logs(app_->get_name(), quiet_); });
  std::signal(SIGINT, stop_on_signal);
  std::signal(SIGTERM, stop_on_signal);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails the write, as a full disk does.
  try {
    app_->parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app_->exit(request);
  } catch (const std::exception& error) {
    const std::string lead = app_->get_name() + ": ";  // Some of CLI11's messages have it already.
    const std::string_view message = error.what();
    std::cerr << lead << "error: " << message.substr(message.starts_with(lead) ? lead.size() : 0) << "; see --help\n";
    return kBadInput;
  }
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
