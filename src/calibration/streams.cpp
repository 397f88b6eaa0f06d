#include "calibration/streams.h"

#include <fmt/format.h>

#include <utility>

#include "base/progress.h"
#include "base/workers.h"
#include "calibration/branch_moments.h"
#include "calibration/sealed.h"
#include "calibration/stored_statistics.h"
#include "model/finite.h"

namespace chmc {
namespace {

constexpr std::string_view kOriginal = "original";
constexpr std::string_view kQuantized = "quantized";
constexpr size_t kPreviewEvery = 4;  // chunks

std::string key(std::string_view what, size_t chunk, size_t branch = 0) {
  return fmt::format("{}-{}-{}", what, chunk, branch);
}

void keep(const fs::path& file, const InputEvidence& evidence) {
  TensorMap tensors;
  add_statistics(tensors, "", evidence.input);
  for (size_t branch = 0; branch < evidence.branches.size(); ++branch)
    add_statistics(tensors, std::to_string(branch), evidence.branches[branch]);
  save_sealed(file, tensors);
}

InputEvidence read_kept(const SafetensorsReader& file, size_t branches, at::Device device) {
  InputEvidence evidence{.input = read_statistics(file, "", device)};
  for (size_t branch = 0; branch < branches; ++branch)
    evidence.branches.push_back(read_statistics(file, std::to_string(branch), device));
  return evidence;
}

}  // namespace

void Streams::embed(const std::vector<Tensor>& chunks) {
  chunks_ = chunks.size();
  const auto embed_as = [&](std::string_view stream, const Embedding& embedding) {
    for (size_t chunk = 0; chunk < chunks_; ++chunk) shelf_.put(key(stream, chunk), embedding(chunks[chunk]));
  };
  embed_as(kOriginal, {model_, options_.device});
  if (options_.paired) embed_as(kQuantized, {stored_, options_.device});
}

InputEvidence Streams::before_inputs(size_t index, const Sublayer& original) {
  const bool keeps = !options_.kept.empty();
  const fs::path file = options_.kept / std::to_string(index);
  InputEvidence evidence;
  if (const auto kept = keeps ? open_sealed(file) : std::nullopt; workers().all(kept.has_value()) && kept) {
    evidence = read_kept(*kept, original.outputs.size(), options_.device);
  } else {
    catch_up(index);
    evidence = gather(original);
    if (keeps) keep(file, evidence);
  }
  if (!options_.paired) original_branches_ = evidence.branches;
  return evidence;
}

void Streams::catch_up(size_t index) {
  const auto pass = [&](std::string_view stream, const Sublayer& sublayer) {
    for (size_t chunk = 0; chunk < chunks_; ++chunk) {
      check_for_stop();
      shelf_.put(key(stream, chunk), sublayer(shelf_.take(key(stream, chunk))));
    }
  };
  for (; passed_ < index; ++passed_) {
    pass(kOriginal, {model_, passed_, {.device = options_.device}});
    if (options_.paired) pass(kQuantized, {stored_, passed_, {.device = options_.device}});
  }
}

InputEvidence Streams::gather(const Sublayer& original) {
  const int64_t hidden = original.architecture->hidden;
  Moments inputs(hidden, original.norm.gain.options());
  BranchMoments branch_inputs(original);
  Tensor drift = options_.paired ? at::zeros({hidden, hidden}, original.norm.gain.options()) : Tensor();
  for (size_t chunk = 0; chunk < chunks_; ++chunk) {
    check_for_stop();
    const Tensor stream = shelf_.take(key(kOriginal, chunk));
    const Tensor normed = original.norm(stream);
    const std::vector<Branch> branches = original.mix(normed);
    const Tensor projected = original.project(branches, stream);
    const Tensor next = original.add_to(stream, projected);
    shelf_.put(key(kOriginal, chunk), next);
    if (!options_.paired || (options_.folds && chunk % kPreviewEvery == 0)) {
      branch_inputs.add(branches, options_.temper_sinks ? sink_tempering(next) : Tensor());
    }
    if (!options_.paired) {
      inputs.add(normed);
      continue;
    }
    const Tensor drifted = shelf_.get(key(kQuantized, chunk));
    const Tensor seen = original.norm(drifted).flatten(0, 1);
    inputs.add(seen);
    add_cross_product(drift, normed.flatten(0, 1) - seen, seen);
    // Through a post-norm, the output cannot make up for the stream's earlier errors.
    if (!original.router) shelf_.put(key("wanted", chunk), original.post_norm ? projected : next - drifted);
  }
  ++passed_;
  InputEvidence evidence{.input = std::move(inputs).finish()};
  check_activations(evidence.input.covariance.diagonal(), original.spec->inputs[0].weight);
  evidence.branches = std::move(branch_inputs).finish();
  if (options_.paired) {
    workers().sum(drift);
    evidence.drift = drift.div_(evidence.input.tokens);
  }
  return evidence;
}

OutputEvidence Streams::before_outputs(const Sublayer& partly_quantized) {
  if (!options_.paired) return {.branches = original_branches_};
  const Linear& output = partly_quantized.outputs[0];
  BranchMoments branch_inputs(partly_quantized);
  const Tensor cross = partly_quantized.router ? Tensor() : at::zeros_like(output.weight());
  for (size_t chunk = 0; chunk < chunks_; ++chunk) {
    check_for_stop();
    const std::vector<Branch> branches =
        partly_quantized.mix(partly_quantized.norm(shelf_.get(key(kQuantized, chunk))));
    const Tensor next = shelf_.get(key(kOriginal, chunk));
    Tensor tempering = options_.temper_sinks ? sink_tempering(next) : Tensor();
    if (cross.defined()) {
      Tensor wanted = shelf_.get(key("wanted", chunk)).flatten(0, 1);
      const Tensor lengths = token_lengths(partly_quantized.post_norm ? wanted : next);
      if (output.bias.defined()) wanted = wanted - output.bias;
      const Tensor strays = stray_tempering(output, branches[0].inputs, wanted, lengths);
      tempering = tempering.defined() ? tempering * strays : strays;
      add_cross_product(cross, wanted * tempering.square(), branches[0].inputs);
    }
    branch_inputs.add(branches, tempering);
    for (size_t index = 0; index < branches.size(); ++index) {
      shelf_.put(key("inputs", chunk, index), branches[index].inputs);
      if (!partly_quantized.router) continue;
      shelf_.put(key("tokens", chunk, index), branches[index].tokens);
      shelf_.put(key("shares", chunk, index), branches[index].shares);
    }
  }
  OutputEvidence evidence{.branches = std::move(branch_inputs).finish()};
  if (cross.defined()) {
    const InputStatistics& seen = evidence.branches[0];
    workers().sum(cross);
    evidence.shortfall = cross.div_(seen.tokens).addmm_(output.weight(), seen.covariance, 1, -1);
  }
  return evidence;
}

std::vector<Branch> Streams::take_branches(size_t chunk, const Sublayer& sublayer) {
  std::vector<Branch> branches(sublayer.outputs.size());
  for (size_t index = 0; index < branches.size(); ++index) {
    branches[index].inputs = shelf_.take(key("inputs", chunk, index));
    if (!sublayer.router) continue;
    branches[index].tokens = shelf_.take(key("tokens", chunk, index));
    branches[index].shares = shelf_.take(key("shares", chunk, index));
  }
  return branches;
}

void Streams::advance(const Sublayer& stored, bool as_last_seen) {
  original_branches_.clear();
  for (size_t chunk = 0; options_.paired && chunk < chunks_; ++chunk) {
    check_for_stop();
    const Tensor stream = shelf_.take(key(kQuantized, chunk));
    const std::vector<Branch> branches = take_branches(chunk, stored);
    // With folds, what before_outputs() saw was in the original model's terms.
    shelf_.put(key(kQuantized, chunk), as_last_seen && !options_.folds
                                           ? stored.add_to(stream, stored.project(branches, stream))
                                           : stored(stream));
  }
}

void Streams::save(const fs::path& path, StringMap metadata) const {
  metadata["passed"] = std::to_string(passed_);
  const int64_t entry_room = SafetensorsWriter::entry_room(key(kQuantized, chunks_)) + 16;
  SealedWriter writer(path, std::move(metadata), 2 * static_cast<int64_t>(chunks_) * entry_room);
  for (size_t chunk = 0; chunk < chunks_; ++chunk) {
    writer.add(key(kOriginal, chunk), shelf_.get(key(kOriginal, chunk)));
    if (options_.paired) writer.add(key(kQuantized, chunk), shelf_.get(key(kQuantized, chunk)));
  }
  writer.finish();
}

void Streams::restore(const SafetensorsReader& saved) {
  passed_ = std::stoul(saved.metadata().at("passed"));
  chunks_ = saved.entries().size() / (options_.paired ? 2 : 1);
  for (const auto& [name, entry] : saved.entries()) shelf_.put(name, saved.read(name));
}

}  // namespace chmc
