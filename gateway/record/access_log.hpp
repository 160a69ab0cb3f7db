// The access log: one line of JSON for each request. A thread gathers its lines and hands them over
// in batches to the one that writes, so a request never waits for the disk. When 256 batches of
// 64 KiB are waiting, the oldest is dropped and counted.
#pragma once

#include <memory>
#include <string>

#include "gateway/net/loop.hpp"
#include "gateway/policy/policy.hpp"
#include "gateway/record/outcome.hpp"

namespace fairgate::record {

class AccessLog {
 public:
  // One thread's end of the log.
  class Writer {
   public:
    Writer(AccessLog& log, net::Loop& loop);
    ~Writer() { flush(); }

    // `backend` is null if the request had none.
    void write(const policy::Call& call, const policy::Backend* backend, const Outcome& outcome);

   private:
    void flush();

    AccessLog& log_;
    net::Timer timer_;
    std::string lines_;
  };

  // `-` is standard output. Throws if the file cannot be opened.
  explicit AccessLog(const std::string& path);
  ~AccessLog();

  [[nodiscard]] std::size_t dropped_batches() const;

 private:
  struct Sink;
  std::unique_ptr<Sink> sink_;
};

}  // namespace fairgate::record
