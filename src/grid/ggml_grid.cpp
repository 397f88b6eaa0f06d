#include "grid/ggml_grid.h"

#include <ATen/Parallel.h>

#include "base/check.h"
#include "grid/ggml_blocks.h"
#include "grid/group_layout.h"

namespace chmc {
namespace {

/// A tensor of a GroupCodes, cut into the equal shares of a matrix's blocks.
template <typename T>
class Shares {
 public:
  Shares(const Tensor& tensor, int64_t blocks) {
    if (!tensor.defined() || blocks == 0) return;
    first_ = elements<T>(tensor).data();
    length_ = tensor.numel() / blocks;
  }
  const T* operator[](int64_t block) const { return first_ + block * length_; }

 private:
  const T* first_ = nullptr;
  int64_t length_ = 0;
};

class GgmlGrid final : public GroupGrid {
 public:
  GgmlGrid(const GgmlBlockType& type, const ScaleSearch& search) : GroupGrid(type.layout, search), type_(&type) {}

  std::string name() const override { return std::string(type_->name); }
  std::optional<int64_t> bytes(int64_t rows, int64_t columns) const override { return rows * row_bytes(columns); }

  Encoded pack(const GroupCodes& rounded) const override {
    const int64_t blocks = rounded.codes.numel() / ggml_blck_size(type_->id);
    const Shares<uint8_t> codes(rounded.codes, blocks);
    const Shares<float> scales(rounded.scales, blocks);
    const Shares<float> offsets(rounded.offsets, blocks);
    const Shares<float> scale_units(rounded.scale_units, blocks);
    const Shares<float> offset_units(rounded.offset_units, blocks);
    const Tensor packed = at::empty({rounded.codes.size(0), row_bytes(rounded.codes.size(1))}, at::kByte);
    uint8_t* first = elements<uint8_t>(packed).data();
    const auto block_bytes = static_cast<int64_t>(ggml_type_size(type_->id));
    at::parallel_for(0, blocks, /*grain_size=*/1024, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        type_->pack({codes[i], scales[i], offsets[i], scale_units[i], offset_units[i]}, first + i * block_bytes);
      }
    });
    return {.codec = name(), .shape = rounded.codes.sizes().vec(), .parts = {{"blocks", packed}}};
  }

  Tensor decode(const Encoded& encoded) const override {
    const std::vector<int64_t>& shape = encoded.shape;
    const auto part = encoded.parts.find("blocks");
    if (shape.size() != 2 || !fits(shape[0], shape[1]) || part == encoded.parts.end() ||
        part->second.scalar_type() != at::kByte || !part->second.sizes().equals({shape[0], row_bytes(shape[1])})) {
      refuse("the blocks of a {} tensor do not fit its shape", name());
    }
    return decode_ggml_rows(type_->id, part->second, shape[1]);
  }

 private:
  int64_t row_bytes(int64_t columns) const {
    return ceil_divide(columns, ggml_blck_size(type_->id)) * static_cast<int64_t>(ggml_type_size(type_->id));
  }

  const GgmlBlockType* type_;
};

}  // namespace

const std::vector<std::string>& ggml_grid_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all;
    for (const GgmlBlockType& type : ggml_block_types()) all.emplace_back(type.name);
    return all;
  }();
  return names;
}

GridPtr ggml_grid(const std::string& name, const ScaleSearch& search) {
  return std::make_shared<GgmlGrid>(ggml_block_type(name), search);
}

}  // namespace chmc
