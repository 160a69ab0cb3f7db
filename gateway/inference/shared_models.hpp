// A backend's ModelTable with its lock. It outlives reloads, and any thread may use it.
#pragma once

#include <mutex>

#include "gateway/policy/inference/models.hpp"

namespace fairgate::inference {

class SharedModels {
 public:
  auto with(auto&& use) {
    const std::lock_guard lock{lock_};
    return use(table_);
  }

 private:
  std::mutex lock_;
  policy::ModelTable table_;
};

}  // namespace fairgate::inference
