// The bound on the bytes that all requests together hold in buffers. When it is reached, the caller
// who holds most gives way. A request's first 32 KiB are not counted, which keeps most requests off
// the lock. Nothing else bounds the requests whose bodies are awaited, so past an allowance for
// each thread those count in full.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "apf/request.hpp"
#include "gateway/net/loop.hpp"

namespace fairgate::admission {

class BufferBudget {
  struct Share;

 public:
  // One request's part. It belongs to that request's thread.
  class Claim {
   public:
    // What the bytes are for: a request cannot go on without its body, but a reply can pause.
    enum class Need { essential, optional };

    // `evicted` is called if a caller who holds less needs the room. The request must then end.
    Claim(BufferBudget& budget, net::Loop& loop, net::Callback evicted);
    ~Claim();

    // False, with nothing changed, if there is no room. Shrinking always succeeds.
    [[nodiscard]] bool resize(std::size_t bytes, const apf::Request& request, Need need);
    // Whether the allowance covers this request, and `room` set aside for its body. If not, each
    // `resize` adds what a request and its head may take. Either lasts until `stop_awaiting`.
    [[nodiscard]] bool await_body(std::size_t room);
    void stop_awaiting();
    [[nodiscard]] bool empty() const { return granted_ == 0; }

   private:
    BufferBudget& budget_;
    net::Loop& loop_;
    net::Callback evicted_;
    std::size_t granted_ = 0;
    std::uint32_t allowed_ = 0;  // Of the thread's allowance.
    std::uint32_t surcharge_ = 0;
    std::unique_ptr<Share> share_;
  };

  void set_limit(std::size_t bytes);
  [[nodiscard]] std::size_t held() const;

 private:
  struct Account {
    std::size_t bytes = 0;
    net::List<Share> shares;
  };
  using Accounts = std::map<std::string, Account>;

  struct Share : net::ListHook<> {
    Share(net::Loop& loop, net::Callback receiver) : mailbox{loop, receiver} {}
    net::Mailbox mailbox;
    std::string caller;
    std::size_t bytes = 0;
    bool evicted = false;
  };

  [[nodiscard]] bool resize(Share& share, std::size_t bytes, Claim::Need need);
  [[nodiscard]] bool evict_for(const std::string& caller, std::size_t growth);
  void record(Share& share, std::size_t bytes);

  mutable std::mutex lock_;
  std::size_t limit_ = 0;
  std::size_t held_ = 0;
  Accounts accounts_;  // Each holds at least one step of the limit.
};

}  // namespace fairgate::admission
