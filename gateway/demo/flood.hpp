// A spell of traffic from the example's three callers, on a thread of its own: bob and the bot ask
// for far more than there is, while alice asks for one thing at a time.
#pragma once

#include <memory>
#include <string>

namespace fairgate::demo {

class Flood {
 public:
  Flood();
  ~Flood();

  // Names the demo's listener, as `http://IP:PORT`. Call it once, before `start`.
  void aim_at(const std::string& url);
  // Does nothing while a flood is running. Any thread may call it.
  void start();

 private:
  class Sender;
  std::unique_ptr<Sender> sender_;
};

}  // namespace fairgate::demo
