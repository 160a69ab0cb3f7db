// Runs a loop on a thread of its own, until it is destroyed.
#pragma once

#include <pthread.h>

#include <thread>

#include "gateway/net/loop.hpp"

namespace fairgate::net {

class LoopThread {
 public:
  LoopThread(Loop& loop, const char* name) : loop_{loop}, thread_{[&loop] { loop.run(); }} {
    pthread_setname_np(thread_.native_handle(), name);
  }
  ~LoopThread() { loop_.stop(); }

 private:
  Loop& loop_;
  std::jthread thread_;
};

}  // namespace fairgate::net
