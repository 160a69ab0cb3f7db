// A call of the gateway's own, such as a probe, whose whole reply is wanted. It waits in no queue.
#pragma once

#include <functional>
#include <string>

#include "gateway/upstream/pool.hpp"

namespace fairgate::upstream {

struct Fetched {
  http::HeadPtr head;  // Null on failure.
  std::string body;
  std::string failure;
};

struct FetchRequest {
  std::string method = "GET";
  std::string target;
  std::vector<std::pair<std::string, std::string>> fields;
  std::string body;
  Duration timeout{};  // For all of it.
  std::size_t max_reply_bytes = config::mebibyte;
};

// Calls `done` once, later, on the pool's loop; never if that loop stops first.
void fetch(Pool& pool, const Endpoint& endpoint, const config::Timeouts& timeouts,
           const FetchRequest& request, std::function<void(Fetched)> done);

}  // namespace fairgate::upstream
