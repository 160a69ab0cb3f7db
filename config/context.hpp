// What the readers of one load share.
#pragma once

#include <string>

#include "config/field.hpp"
#include "config/files.hpp"
#include "config/load.hpp"

namespace fairgate::config {

struct Context {
  const Options& options;
  Diagnostics& diagnostics;
  Files files{options.texts, options.texts_only};

  [[nodiscard]] Field flag(const char* name, const std::string& value = "") const {
    return Field::flag(name, value, diagnostics);
  }
  // No server that the files name will be contacted.
  [[nodiscard]] bool detached() const {
    return options.offline || !options.kubernetes_stand_ins.empty() ||
           !options.inference_stand_ins.empty();
  }
};

}  // namespace fairgate::config
