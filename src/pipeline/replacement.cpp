#include "pipeline/replacement.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/check.h"
#include "pipeline/old_model.h"

namespace chmc {
namespace {

bool is_taken(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

bool have_same_bytes(const fs::path& one, const fs::path& other) {
  return fs::is_regular_file(one) && fs::file_size(one) == fs::file_size(other) && read_file(one) == read_file(other);
}

}  // namespace

void Replacement::plan_files(const std::vector<fs::path>& old, const std::vector<fs::path>& staged,
                             const fs::path& folder) {
  const bool one_rename_will_do = staged.size() == 1 && old == std::vector{folder / staged[0].filename()};
  for (const fs::path& file : one_rename_will_do ? std::vector<fs::path>() : old) retire(file);
  for (const fs::path& part : staged | std::views::reverse) moves_.push_back({part, folder / part.filename()});
}

void Replacement::plan_folder(const std::vector<fs::path>& old, const fs::path& staged, const fs::path& folder) {
  for (const fs::path& file : old) retire(file);
  const fs::path card = make_room_for_card(folder);
  for (const fs::path& file : fs::recursive_directory_iterator(staged)) {
    const fs::path name = file.lexically_relative(staged);
    if (fs::is_directory(file) || name == "config.json") continue;
    const fs::path target = name == kCardName ? card : folder / name;
    if (name == kCardName) {
      if (card.filename() != name)
        notes_.push_back(fmt::format("{} is kept; the model's card is {}", kCardName, card.string()));
    } else if (is_taken(target) && std::ranges::count(old, target) == 0) {
      if (have_same_bytes(target, file)) continue;
      set_aside(target);
    }
    moves_.push_back({file, target});
  }
  moves_.push_back({staged / "config.json", folder / "config.json"});
}

fs::path Replacement::make_room_for_card(const fs::path& folder) {
  fs::path free;
  for (const fs::path& card : {folder / kSecondCardName, folder / kCardName}) {
    if (is_taken(card)) {
      const CardAuthor author = card_author(card);
      if (author == CardAuthor::kPerson && !free.empty()) continue;
      author == CardAuthor::kChmc ? retire(card) : set_aside(card);
    }
    free = card;
  }
  return free;
}

// Numbered, as what a killed run sheltered must stay until a new model is in place.
void Replacement::retire(const fs::path& file) {
  fs::path to = shelter_ / file.filename();
  const auto is_planned = [&] { return std::ranges::count(moves_, to, &Move::to) > 0; };
  for (int number = 2; is_taken(to) || is_planned(); ++number) to = shelter_ / std::to_string(number) / file.filename();
  moves_.push_back({file, to});
}

void Replacement::set_aside(const fs::path& file) {
  fs::path to = file.string() + ".old";
  for (int number = 2; is_taken(to); ++number) to = fmt::format("{}.old{}", file.string(), number);
  moves_.push_back({file, to});
  notes_.push_back(fmt::format("{} may be your own work, so it is kept as {}", file.string(), to.filename().string()));
}

void Replacement::carry_out() const {
  size_t done = 0;
  std::set<fs::path> folders;
  try {
    for (; done < moves_.size(); ++done) {
      const auto& [from, to] = moves_[done];
      fs::create_directories(to.parent_path());
      fs::rename(from, to);
      // Its parents may be new too.
      for (fs::path folder = to.parent_path(); folders.insert(folder).second;) folder = folder.parent_path();
    }
  } catch (const fs::filesystem_error& error) {
    undo(done);
    fail("cannot move the output into place, at {}: {}", error.path1().string(), error.code().message());
  }
  for (const fs::path& folder : folders) sync_to_disk(folder);
  std::error_code ignored;
  fs::remove_all(shelter_, ignored);
  for (const Move& move : moves_) {
    if (move.from.parent_path().filename() == "additional_chat_templates") rmdir(move.from.parent_path().c_str());
  }
  for (const std::string& note : notes_) spdlog::warn("{}", note);
}

void Replacement::undo(size_t count) const {
  while (count-- > 0) {
    std::error_code error;
    fs::rename(moves_[count].to, moves_[count].from, error);
    if (error) fail("cannot put the old output back ({}); its files are in {}", error.message(), shelter_.string());
  }
  rmdir(shelter_.c_str());
}

}  // namespace chmc
