#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace chmc {

namespace fs = std::filesystem;

/// A file read at any offset, from any thread. Pages are not mapped, so they never count as resident memory.
class InputFile {
 public:
  explicit InputFile(fs::path path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const fs::path& path() const { return path_; }
  int64_t size() const { return size_; }
  /// Refuses a range that passes the end of the file.
  void read(int64_t offset, int64_t count, void* destination) const;
  std::string read(int64_t offset, int64_t count) const;

 private:
  fs::path path_;
  int descriptor_;
  int64_t size_ = 0;
};

/// A file that appears under its name at commit(), whole, or else not at all.
class OutputFile {
 public:
  explicit OutputFile(fs::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  int64_t size() const { return size_; }
  void append(const void* bytes, int64_t count) { write_at(size_, bytes, count); }
  void append(std::string_view bytes) { append(bytes.data(), static_cast<int64_t>(bytes.size())); }
  void write_at(int64_t offset, const void* bytes, int64_t count);
  /// Waits until the bytes are on disk.
  void sync();
  void commit();

 private:
  fs::path path_;
  fs::path unfinished_;
  int descriptor_;
  int64_t size_ = 0;
};

constexpr int64_t kMaxSmallFileBytes = int64_t{256} << 20;

/// The whole of a file such as a config or a tokenizer; a longer one than `max_bytes` is refused.
std::string read_file(const fs::path& path, int64_t max_bytes = kMaxSmallFileBytes);
void write_file(const fs::path& path, std::string_view bytes);
/// The same for a result, which is on disk when this returns.
void write_lasting_file(const fs::path& path, std::string_view bytes);
/// Waits until a file's bytes, or a folder's names, are on disk.
void sync_to_disk(const fs::path& path);

/// Digits for a file name that no other process takes. Process ids repeat between machines and containers.
std::string unique_digits();

/// A new folder under `parent`, removed with its contents at the end of the scope.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const fs::path& parent = fs::temp_directory_path());
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }

 private:
  fs::path path_;
};

/// Whether a name from a file or a server, joined to a folder, stays inside it: relative, and without "..".
bool stays_inside(std::string_view name);

}  // namespace chmc
