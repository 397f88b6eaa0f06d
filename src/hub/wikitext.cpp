#include "hub/wikitext.h"

#include <archive.h>
#include <archive_entry.h>

#include <memory>
#include <string>

#include "base/check.h"
#include "base/files.h"
#include "hub/download.h"

namespace chmc {
namespace {

constexpr const char* kArchivePath = "/datasets/ggml-org/ci/resolve/main/wikitext-2-raw-v1.zip";
constexpr std::string_view kArchiveSha256 = "ef7edb566e3e2b2d31b29c1fdb0c89a4cc683597484c3dc2517919c615435a11";
constexpr std::string_view kMember = "wikitext-2-raw/wiki.test.raw";
constexpr int64_t kMaxArchiveBytes = int64_t{64} << 20;  // and of its member; they have 4.7 and 1.3 MB

std::string read_member(const fs::path& zip, std::string_view member) {
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  archive_read_support_format_zip(reader.get());
  archive_entry* entry = nullptr;
  const bool is_open = archive_read_open_filename(reader.get(), zip.c_str(), 1 << 16) == ARCHIVE_OK;
  while (is_open && archive_read_next_header(reader.get(), &entry) == ARCHIVE_OK) {
    if (archive_entry_pathname(entry) != member) continue;
    if (archive_entry_size(entry) > kMaxArchiveBytes)
      fail("{} is over the limit of {} bytes", member, kMaxArchiveBytes);
    std::string bytes(archive_entry_size(entry), '\0');
    if (archive_read_data(reader.get(), bytes.data(), bytes.size()) == std::ssize(bytes)) return bytes;
  }
  fail("cannot read {} from {}", member, zip.string());
}

}  // namespace

fs::path fetch_wikitext_test() { return fetch_wikitext_test(kArchiveSha256); }

fs::path fetch_wikitext_test(std::string_view archive_sha256) {
  HubClient client(HubSettings::from_environment());
  const fs::path folder = client.settings().assets / "chmc" / "wikitext-2" / "raw";
  fs::path text = folder / "wiki.test.raw";
  if (fs::exists(text)) return text;
  try {
    RemoteFile remote = client.describe(kArchivePath);
    if (remote.size > kMaxArchiveBytes) fail("the archive is over the limit of {} bytes", kMaxArchiveBytes);
    remote.etag = archive_sha256;
    download(client, remote, folder / "archive.zip", folder / "archive.lock");
    write_lasting_file(text, read_member(folder / "archive.zip", kMember));
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    fail("cannot download WikiText-2 ({}); pass a text of your own with --text FILE", error.what());
  }
  return text;
}

}  // namespace chmc
