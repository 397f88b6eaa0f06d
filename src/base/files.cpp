#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>
#include <utility>

#include "base/check.h"

namespace chmc {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

/// Some file systems have no way to sync, and say so with EINVAL or ENOTSUP.
bool synced(int descriptor) { return fsync(descriptor) == 0 || errno == EINVAL || errno == ENOTSUP || errno == EROFS; }

}  // namespace

InputFile::InputFile(fs::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) refuse("cannot read {}: {}", path_.string(), last_error());
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    refuse("cannot read {}: not a regular file", path_.string());
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(int64_t offset, int64_t count, void* destination) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t got = pread(descriptor_, static_cast<char*>(destination) + done, count - done, offset + done);
    if (got == 0) refuse("{} is cut short: it ends at byte {}", path_.string(), offset + done);
    if (got < 0 && errno != EINTR) fail("cannot read {}: {}", path_.string(), last_error());
    done += std::max<ssize_t>(got, 0);
  }
}

std::string InputFile::read(int64_t offset, int64_t count) const {
  if (offset < 0 || count < 0 || count > size_ - offset) {
    refuse("{} is cut short: it ends at byte {}", path_.string(), size_);
  }
  std::string bytes(count, '\0');
  read(offset, count, bytes.data());
  return bytes;
}

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)),
      unfinished_(fmt::format("{}.{}.unfinished", path_.string(), unique_digits())),
      descriptor_(open(unfinished_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail("cannot write {}: {}", path_.string(), last_error());
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  unlink(unfinished_.c_str());
}

void OutputFile::write_at(int64_t offset, const void* bytes, int64_t count) {
  for (int64_t done = 0; done < count;) {
    const ssize_t put = pwrite(descriptor_, static_cast<const char*>(bytes) + done, count - done, offset + done);
    if (put < 0 && errno != EINTR) fail("cannot write {}: {}", path_.string(), last_error());
    done += std::max<ssize_t>(put, 0);
  }
  size_ = std::max(size_, offset + count);
}

void OutputFile::sync() {
  if (!synced(descriptor_)) fail("cannot write {}: {}", path_.string(), last_error());
}

void OutputFile::commit() {
  if (close(std::exchange(descriptor_, -1)) != 0 || rename(unfinished_.c_str(), path_.c_str()) != 0) {
    fail("cannot write {}: {}", path_.string(), last_error());
  }
}

std::string read_file(const fs::path& path, int64_t max_bytes) {
  const InputFile file(path);
  if (file.size() > max_bytes) refuse("{} has {} bytes; the limit is {}", path.string(), file.size(), max_bytes);
  return file.read(0, file.size());
}

void write_file(const fs::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.append(bytes);
  file.commit();
}

void write_lasting_file(const fs::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.append(bytes);
  file.sync();
  file.commit();
  sync_to_disk(fs::absolute(path).parent_path());
}

void sync_to_disk(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 && errno == EACCES) return;  // a folder that may be passed through, but not read
  const std::string error = descriptor >= 0 && synced(descriptor) ? "" : last_error();
  if (descriptor >= 0) close(descriptor);
  if (!error.empty()) fail("cannot write {}: {}", path.string(), error);
}

std::string unique_digits() {
  std::random_device source;
  return fmt::format("{}{}", source(), source());
}

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  std::string pattern = (parent / ".chmc-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) fail("cannot create a folder in {}: {}", parent.string(), last_error());
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

bool stays_inside(std::string_view name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string_view::npos && path.is_relative() &&
         std::ranges::find(path, fs::path("..")) == path.end();
}

}  // namespace chmc
