#include "hub/download.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <system_error>
#include <thread>
#include <vector>

#include "base/check.h"
#include "base/files.h"
#include "base/progress.h"

namespace chmc {
namespace {

[[noreturn]] void cannot_write(const fs::path& path) {
  fail("cannot write {}: {}", path.string(), std::generic_category().message(errno));
}

// The flock that the Python client takes. That one may delete the file on release, which voids a lock on it.
class FileLock {
 public:
  explicit FileLock(const fs::path& path) {
    fs::create_directories(path.parent_path());
    for (int tries = 0; !try_lock(path); ++tries) {
      if (tries == 10) spdlog::info("waiting for another process that holds {}", path.string());
      check_for_stop();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
  ~FileLock() { close(descriptor_); }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  bool try_lock(const fs::path& path) {
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (descriptor_ < 0) cannot_write(path);
    // Where locks are missing or do not exclude, each process downloads to a file of its own.
    const bool taken = flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    struct stat status{};
    if (!taken && fstat(descriptor_, &status) == 0 && status.st_nlink > 0) return true;
    close(descriptor_);
    return false;
  }

  int descriptor_ = -1;
};

std::string hex_digest(const EVP_MD* algorithm, const std::string& prefix, const InputFile& file) {
  constexpr int64_t kChunkBytes = 4 << 20;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit(context.get(), algorithm);
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  for (int64_t offset = 0; offset < file.size(); offset += kChunkBytes) {
    check_for_stop();
    const std::string chunk = file.read(offset, std::min(kChunkBytes, file.size() - offset));
    EVP_DigestUpdate(context.get(), chunk.data(), chunk.size());
  }
  std::vector<unsigned char> digest(EVP_MD_get_size(algorithm));
  EVP_DigestFinal(context.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

bool is_intact(const fs::path& path, const RemoteFile& expected) {
  const InputFile file(path);
  const std::string& etag = expected.etag;
  if (file.size() != expected.size) return false;
  if (etag.size() == 64) return hex_digest(EVP_sha256(), "", file) == etag;
  if (etag.size() == 40) return hex_digest(EVP_sha1(), fmt::format("blob {}", file.size()) + '\0', file) == etag;
  return true;
}

void append_the_rest(HubClient& client, const RemoteFile& file, const fs::path& unfinished) {
  std::ofstream stream(unfinished, std::ios::binary | std::ios::app);
  if (!stream) cannot_write(unfinished);
  auto size = static_cast<int64_t>(fs::file_size(unfinished));
  if (size >= file.size) return;
  Progress progress("downloading " + fs::path(file.path).filename().string(), file.size, size);
  client.get_file(file.path, size, [&](int64_t offset, std::string_view bytes) {
    const int64_t end = offset + std::ssize(bytes);
    if (end > file.size) fail("the hub sent more of {} than the {} bytes that it announced", file.path, file.size);
    if (offset < size) fs::resize_file(unfinished, offset);
    if (!stream.write(bytes.data(), static_cast<std::streamsize>(bytes.size())).flush()) cannot_write(unfinished);
    progress.advance(end - size);
    size = end;
  });
}

/// This process's own copy of an unfinished download. It starts from the longest that others have left, which it
/// copies, because their writers may be alive.
class PartialFile {
 public:
  explicit PartialFile(const fs::path& destination)
      : destination_(destination), path_(fmt::format("{}.{}{}", destination.string(), unique_digits(), kEnding)) {
    std::error_code vanished;
    for (const fs::path& entry : fs::directory_iterator(destination.parent_path())) {
      if (!entry.string().starts_with(destination.string() + ".") || entry.extension() != kEnding) continue;
      if (const uintmax_t size = fs::file_size(entry, vanished); !vanished) others_.emplace(size, entry);
    }
    if (!others_.empty()) fs::copy_file(others_.rbegin()->second, path_, vanished);
  }

  /// Leaves what has arrived for the next try, in place of the shorter files of others.
  ~PartialFile() {
    std::error_code error;
    const bool is_done = fs::exists(destination_, error);
    const uintmax_t own_size = fs::file_size(path_, error);
    for (const auto& [size, other] : others_) {
      const bool is_outdone = is_done || (!error && size <= own_size);
      std::error_code ignored;
      if (is_outdone && fs::file_size(other, ignored) == size) fs::remove(other, ignored);  // One that grows is alive.
    }
    if (!is_done) fs::rename(path_, fs::path(destination_).concat(kEnding), error);
    fs::remove(path_, error);
  }

  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;

  const fs::path& path() const { return path_; }

 private:
  static constexpr const char* kEnding = ".incomplete";

  fs::path destination_;
  fs::path path_;
  std::multimap<uintmax_t, fs::path> others_;  // by their sizes at the start
};

bool arrives_intact(HubClient& client, const RemoteFile& file, const fs::path& destination) {
  const PartialFile partial(destination);
  // Bytes left by an earlier run may be the bad ones, so a resumed download gets a second try from the start.
  for (int tries = fs::exists(partial.path()) ? 2 : 1; tries > 0; --tries) {
    append_the_rest(client, file, partial.path());
    if (is_intact(partial.path(), file)) {
      sync_to_disk(partial.path());  // A blob is never checked again.
      fs::rename(partial.path(), destination);
      return true;
    }
    fs::remove(partial.path());
  }
  return false;
}

}  // namespace

void download(HubClient& client, const RemoteFile& file, const fs::path& destination, const fs::path& lock) {
  const FileLock turn(lock);
  if (fs::exists(destination)) return;
  fs::create_directories(destination.parent_path());
  try {
    if (arrives_intact(client, file, destination)) return;
  } catch (const Interrupted&) {
    throw;
  } catch (const std::runtime_error&) {
    if (!fs::exists(destination)) throw;
  }
  if (fs::exists(destination)) return;  // Another process has finished first, and may have cleared this one's file.
  fail("{}{} arrived damaged: it does not have the size {} and the checksum {}", client.settings().endpoint, file.path,
       file.size, file.etag);
}

}  // namespace chmc
