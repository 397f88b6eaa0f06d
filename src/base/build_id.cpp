#include "base/build_id.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <link.h>

#include <span>
#include <string_view>

#include "base/check.h"

namespace chmc {
namespace {

/// Empty if the segment has no such note.
std::string build_id_in(std::span<const unsigned char> notes, size_t alignment) {
  const auto aligned = [&](size_t offset) { return (offset + alignment - 1) / alignment * alignment; };
  for (size_t offset = 0; offset + sizeof(ElfW(Nhdr)) <= notes.size();) {
    const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(&notes[offset]);
    const size_t name = offset + sizeof(note);
    const size_t value = aligned(name + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && std::string_view(reinterpret_cast<const char*>(&notes[name])) == "GNU") {
      return fmt::format("{:02x}", fmt::join(notes.subspan(value, note.n_descsz), ""));
    }
    offset = aligned(value + note.n_descsz);
  }
  return "";
}

}  // namespace

// From memory, as the library's file may have been replaced since it was loaded.
std::string build_id() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<const void*>(&build_id_in), &library) != 0) {
    const auto* base = static_cast<const unsigned char*>(library.dli_fbase);
    const auto& header = *reinterpret_cast<const ElfW(Ehdr)*>(base);
    for (const auto& segment : std::span(reinterpret_cast<const ElfW(Phdr)*>(base + header.e_phoff), header.e_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      std::string id = build_id_in({base + segment.p_vaddr, segment.p_memsz}, segment.p_align == 8 ? 8 : 4);
      if (!id.empty()) return id;
    }
  }
  fail("libchmc has no build id; link it with --build-id");
}

}  // namespace chmc
