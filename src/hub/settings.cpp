#include "hub/settings.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <regex>
#include <system_error>

#include "base/check.h"
#include "base/files.h"
#include "base/suggest.h"

namespace chmc {
namespace {

std::string first_set(std::initializer_list<const char*> variables, const std::string& otherwise = "") {
  for (const char* variable : variables) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

bool is_on(std::initializer_list<const char*> variables) {
  const std::string value = lower_case(first_set(variables));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// Replaces $NAME and ${NAME} where that variable is set, for values that no shell has seen.
std::string expand_variables(std::string text) {
  static const std::regex kVariable(R"(\$(\w+)|\$\{(\w+)\})");
  std::string expanded;
  for (std::smatch match; std::regex_search(text, match, kVariable); text = match.suffix().str()) {
    const std::string name = match.str(1) + match.str(2);
    expanded += match.prefix().str() + first_set({name.c_str()}, match.str());
  }
  return expanded + text;
}

fs::path path_from(std::initializer_list<const char*> variables, const fs::path& otherwise) {
  const std::string path = expand_variables(first_set(variables, otherwise.string()));
  return fs::absolute(path == "~" || path.starts_with("~/") ? first_set({"HOME"}, ".") + path.substr(1) : path);
}

std::chrono::seconds timeout_from(const char* variable) {
  const int64_t seconds = std::strtoll(first_set({variable}).c_str(), nullptr, 10);
  return std::chrono::seconds(seconds > 0 ? std::min<int64_t>(seconds, 3600) : 10);
}

std::string find_token(const fs::path& home) {
  std::string token = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = path_from({"HF_TOKEN_PATH"}, home / "token");
  std::error_code unreadable;
  if (token.empty() && fs::is_regular_file(file, unreadable)) token = read_file(file);
  std::erase_if(token, [](unsigned char letter) { return std::isgraph(letter) == 0; });
  return token;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path home = path_from({"HF_HOME"}, path_from({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  std::string endpoint = first_set({"HF_ENDPOINT"}, "https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    refuse("HF_ENDPOINT must begin with https:// or http://, but is '{}'", endpoint);
  }
  return {.endpoint = endpoint,
          .token = is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}) ? "" : find_token(home),
          .ca_bundle = first_set({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}),
          .cache = path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
          .assets = path_from({"HF_ASSETS_CACHE", "HUGGINGFACE_ASSETS_CACHE"}, home / "assets"),
          .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
          .query_timeout = timeout_from("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout = timeout_from("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace chmc
