// A workload file as a Source: callers that send at a rate, in bursts, or so many at a time.
// The same file always gives the same requests.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "config/diagnostic.hpp"
#include "simulate/traffic.hpp"

namespace fairgate::simulate {

// One caller's requests that follow one rule.
struct Sender {
  std::shared_ptr<const Request> request;
  Instant start;
  Instant stop;
  std::int64_t count = 1;  // Sent each time.
  Duration interval{};     // Zero if it sends only once.
  bool random = false;     // The interval is the mean of a Poisson process.
};

class Workload final : public Source {
 public:
  // Null if there are errors.
  [[nodiscard]] static std::unique_ptr<Workload> read(const std::string& path,
                                                      config::Diagnostics& diagnostics);
  Workload(std::vector<Sender> senders, Duration length);

  [[nodiscard]] std::optional<Event> next() override;
  [[nodiscard]] std::optional<double> progress() const override;

 private:
  void plan(const Sender& sender, Instant time);
  [[nodiscard]] Duration pause_of(const Sender& sender);

  std::vector<Sender> senders_;
  Duration length_;
  std::multimap<Instant, const Sender*> agenda_;
  std::int64_t sent_ = 0;  // Of the first on the agenda.
  std::mt19937_64 random_;
};

}  // namespace fairgate::simulate
