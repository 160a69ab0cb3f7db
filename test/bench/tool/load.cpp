// Each connection sends its request, reads the reply and sends it again: at once, after a random
// pause, or at its part of a fixed rate. After a 101 it sends messages instead, and reads the echo.
//
// It runs in phases, on the same connections. Each line "SECONDS REQUESTS" on standard input starts
// one, which sends until either bound is reached, waits for the last reply, and prints a line of
// JSON. The proxy is idle between phases, so its CPU time can be divided by whole requests, with no
// connection set-up among them. SIGINT ends a phase at once.

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <random>
#include <utility>

#include "test/bench/tool/commands.hpp"
#include "test/bench/tool/http.hpp"

namespace fairgate::bench {
namespace {

// Where a request holds this, each sending overwrites it with the next of `keys` numbers.
constexpr std::string_view key_mark = "########";
// A prime, so that every key comes up, but not in the order in which a file lists them.
constexpr std::size_t key_step = 1'299'709;
constexpr int switching_protocols = 101;

double percentile(std::vector<Seconds>& samples, std::size_t percent) {
  if (samples.empty()) return 0;
  const std::size_t rank = (samples.size() * percent + 99) / 100;
  const auto nth = samples.begin() + static_cast<std::ptrdiff_t>(rank - 1);
  std::nth_element(samples.begin(), nth, samples.end());
  return nth->count();
}

struct Phase {
  Seconds length{};
  std::size_t unsent = 0;
  Clock::time_point start = Clock::now();
  std::size_t active_clients = 0;
  std::size_t broken = 0;
  std::size_t body_bytes = 0;
  std::size_t events = 0;
  std::map<int, std::size_t> statuses;
  std::vector<Seconds> to_first_byte;
  std::vector<Seconds> to_last_byte;

  [[nodiscard]] Seconds elapsed() const { return Clock::now() - start; }

  std::string json() {
    std::vector<std::string> counts;
    counts.reserve(statuses.size());
    for (const auto& [status, count] : statuses) {
      counts.push_back(fmt::format("\"{}\":{}", status, count));
    }
    return fmt::format(R"({{"seconds":{},"completed":{},"broken":{},"body_bytes":{},"events":{},)"
                       R"("p50":{},"p99":{},"slowest":{},"first_byte_p99":{},"statuses":{{{}}}}})",
                       elapsed().count(), to_last_byte.size(), broken, body_bytes, events,
                       percentile(to_last_byte, 50), percentile(to_last_byte, 99),
                       percentile(to_last_byte, 100), percentile(to_first_byte, 99),
                       fmt::join(counts, ","));
  }
};

struct Load {
  int port;
  Seconds longest_pause;
  Seconds interval;  // Between two requests of one connection, if the rate is fixed.
  std::size_t keys;
  std::string message;
  std::minstd_rand random{std::random_device{}()};
  // A random start, so that short runs do not all find the same few keys in the processor's cache.
  std::size_t next_key = random();
  Loop loop;
  Phase phase;
};

class Client final : public Socket, MessageHandler {
 public:
  Client(Load& load, std::string request) : load_{load}, request_{std::move(request)} {
    for (auto at = request_.find(key_mark); at != std::string::npos;
         at = request_.find(key_mark, at + key_mark.size())) {
      keys_at_.push_back(at);
    }
  }

  // At a fixed rate, it starts that fraction of an interval late.
  void begin_phase(double stagger) {
    ++load_.phase.active_clients;
    due_ = load_.interval * stagger;
    load_.interval == Seconds{} ? send_request() : send_when_due();
  }

 private:
  // A request that a slow reply kept back is timed from when it was due, or a stall would hide.
  void send_when_due() {
    const auto due = load_.phase.start + std::chrono::duration_cast<Clock::duration>(due_);
    due_ += load_.interval;
    if (due < Clock::now()) return send_request(due);
    load_.loop.at(due, [this] { send_request(); });
  }

  void send_request(Clock::time_point timed_from = Clock::now()) {
    Phase& phase = load_.phase;
    sent_at_ = timed_from;
    if (phase.unsent == 0 || sent_at_ - phase.start >= phase.length) {
      --phase.active_clients;
      return;
    }
    --phase.unsent;
    load_.next_key += key_step;
    for (const std::size_t at : keys_at_) {
      fmt::format_to(&request_[at], "{:0{}}", load_.next_key % load_.keys, key_mark.size());
    }
    if (!is_open()) load_.loop.connect(load_.port, shared_from_this());
    awaiting_reply_ = true;
    has_body_ = false;
    lend(upgraded_ ? load_.message : request_);
  }

  void on_data(std::string_view bytes) override {
    if (!upgraded_) return reader_->feed(bytes);
    load_.phase.body_bytes += bytes.size();
    echoed_ = (echoed_ + bytes.size()) % load_.message.size();
    if (echoed_ == 0) on_end(true);
  }

  void on_peer_closed() override {
    if (!std::exchange(awaiting_reply_, false)) return;
    ++load_.phase.broken;
    --load_.phase.active_clients;
  }

  void on_status(int status) override {
    ++load_.phase.statuses[status];
    upgraded_ = status == switching_protocols;
  }

  void on_body(std::string_view bytes) override {
    if (bytes.empty()) return;
    if (!std::exchange(has_body_, true)) {
      load_.phase.to_first_byte.emplace_back(Clock::now() - sent_at_);
    }
    load_.phase.body_bytes += bytes.size();
    count_events(bytes);
  }

  // A server-sent event ends in a blank line, which may straddle two reads.
  void count_events(std::string_view bytes) {
    for (auto at = bytes.find('\n'); at != std::string_view::npos; at = bytes.find('\n', at + 1)) {
      if ((at == 0 ? last_byte_ : bytes[at - 1]) == '\n') ++load_.phase.events;
    }
    last_byte_ = bytes.back();
  }

  void on_end(bool keep_alive) override {
    awaiting_reply_ = false;
    load_.phase.to_last_byte.emplace_back(Clock::now() - sent_at_);
    if (!keep_alive) close();
    if (load_.interval != Seconds{}) return send_when_due();
    if (load_.longest_pause == Seconds{}) return send_request();
    // A random pause keeps a caller from falling into step with the upstream.
    const double fraction = std::uniform_real_distribution{}(load_.random);
    load_.loop.after(load_.longest_pause * fraction, [this] { send_request(); });
  }

  Load& load_;
  std::string request_;
  std::vector<std::size_t> keys_at_;
  std::unique_ptr<MessageReader> reader_ = reply_reader(*this);
  Clock::time_point sent_at_;
  Seconds due_{};  // From the start of the phase.
  std::size_t echoed_ = 0;
  bool upgraded_ = false;
  bool awaiting_reply_ = false;
  bool has_body_ = false;
  char last_byte_ = 0;
};

// The file holds raw requests, each ended by a zero byte. Connections take them in turn.
std::vector<std::string> read_requests(const std::string& path) {
  std::ifstream file{path};
  std::vector<std::string> requests;
  for (std::string request; std::getline(file, request, '\0');) requests.push_back(request);
  if (requests.empty()) throw std::invalid_argument{"no requests in " + path};
  return requests;
}

}  // namespace

void run_load(const Options& options) {
  Load load{.port = options.number("port"),
            .longest_pause = options.time("pause"),
            .interval = options.time("interval"),
            .keys = options.size("keys"),
            .message = std::string(options.size("message_bytes"), '1')};
  const auto requests = read_requests(options.text("requests"));
  std::vector<std::shared_ptr<Client>> clients(options.size("connections"));
  for (std::size_t i = 0; i < clients.size(); ++i) {
    clients[i] = std::make_shared<Client>(load, requests[i % requests.size()]);
  }
  double seconds = 0;
  std::size_t count = 0;
  while (std::cin >> seconds >> count) {
    load.phase = {.length = Seconds{seconds}, .unsent = count};
    for (std::size_t i = 0; i < clients.size(); ++i) {
      clients[i]->begin_phase(static_cast<double>(i) / static_cast<double>(clients.size()));
    }
    load.loop.run([&] { return load.phase.active_clients == 0; });
    std::cout << load.phase.json() << '\n' << std::flush;
  }
}

}  // namespace fairgate::bench
