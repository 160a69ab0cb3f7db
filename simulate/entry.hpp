// One line of a Kubernetes audit log (audit.k8s.io/v1, Event) or of our access log.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <variant>

#include "simulate/traffic.hpp"

namespace fairgate::simulate {

struct Entry {
  enum class Stage { received, started, ended };  // Only a long-running request has `started`.

  Stage stage = Stage::ended;
  bool from_audit = false;
  std::uint64_t audit_id = 0;  // A hash of what all stages of a request share; never 0 if audited.
  Instant arrived;
  Instant written;
  std::shared_ptr<Request> request;  // Null at the stage `received`.
};

struct Damage {
  std::string_view problem;  // Static text, since a log may hold secrets.
};

class EntryReader {
 public:
  EntryReader();
  ~EntryReader();

  // `Lines::padding` bytes after the line must be readable.
  [[nodiscard]] std::variant<Entry, Damage> read(std::string_view line);

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace fairgate::simulate
