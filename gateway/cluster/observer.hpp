// Reads an apiserver's reply as it passes unchanged: a list for its size, an error for its cause.
#pragma once

#include <memory>
#include <string>

#include "gateway/cluster/ledger.hpp"
#include "gateway/http/head.hpp"
#include "gateway/policy/kubernetes/replies.hpp"
#include "gateway/record/outcome.hpp"

namespace fairgate::cluster {

class Observer final {
 public:
  // Null if the reply has nothing to tell. The call outlives the Observer.
  [[nodiscard]] static std::unique_ptr<Observer> of(const policy::Call& call,
                                                    const http::Head& reply);
  Observer(const policy::Call& call, const http::Head& reply);

  void on_data(std::string_view data);
  // Enters a list's size in the ledger, or who refused in the outcome.
  void finish(Ledger& ledger, record::Outcome& outcome, Instant now);

 private:
  const policy::Call& call_;
  int status_;
  policy::BodySize size_;
  std::string status_text_;
};

}  // namespace fairgate::cluster
