#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace chmc {

/// What the environment says about the hub, in the variables that Hugging Face's own client reads.
struct HubSettings {
  std::string endpoint;          // without a last slash
  std::string token;             // empty if there is none
  std::string ca_bundle;         // empty for libcurl's own
  std::filesystem::path cache;   // holds the models--ORG--NAME folders
  std::filesystem::path assets;  // for what programs derive from downloads
  bool offline = false;
  std::chrono::seconds query_timeout{};     // the longest silence in a request for metadata
  std::chrono::seconds download_timeout{};  // and in a download

  static HubSettings from_environment();
};

}  // namespace chmc
