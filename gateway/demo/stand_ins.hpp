// The demo's two upstreams, on free loopback ports and a thread of their own: an apiserver whose
// lists take half a second, and a model that says one sentence, a word at a time.
#pragma once

#include <memory>
#include <string>

namespace fairgate::demo {

class StandIns {
 public:
  StandIns();
  ~StandIns();

  [[nodiscard]] std::string apiserver_url() const;
  [[nodiscard]] std::string model_url() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace fairgate::demo
