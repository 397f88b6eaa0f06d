#pragma once

#include "model/model.h"

namespace chmc {

/// Takes out of the config and the side files the paths that trainers and converters leave there, which tell of
/// someone's machine. A file that has none keeps its bytes. Every reader calls this, so no writer has to.
void remove_private_paths(Model& model);

}  // namespace chmc
