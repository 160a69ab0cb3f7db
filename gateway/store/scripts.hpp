// The Lua scripts that the store runs, the names of its keys, and the bytes that go to and fro.
//
// Under `fairgate:1:`, where 1 is the version of this layout:
//
//   lease:WORKER                    a hash: generation, expiry, the last batch that was applied
//   limit:NAME:FIELD:KEY            a bucket, or the slots that each lease holds
//   limit:NAME:FIELD:FIRST-END      a hash by key for one period of a quota, in hours since 1970:
//                                   what is settled, and what each lease has reserved
//
// What a lease holds counts only while that lease is alive, so a dead replica's share expires.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "gateway/policy/limits/limits.hpp"

namespace fairgate::store {

// The files in the folder `lua` say what each takes and returns.
extern const std::string_view hello_script;
extern const std::string_view batch_script;
extern const std::string_view scan_script;

struct CounterId {
  std::shared_ptr<const policy::Measure> measure;
  ratelimit::Span period;
  std::string key;

  bool operator==(const CounterId& other) const {
    return measure->meter == other.measure->meter && period == other.period && key == other.key;
  }
  struct Hash {
    std::size_t operator()(const CounterId& id) const {
      return std::hash<std::string>{}(id.key) ^ std::hash<void*>{}(id.measure->meter.get());
    }
  };
};

enum class Action : std::uint8_t {
  change,  // Adds to what is held and spent.
  take,    // Grants the amounts, if all that are not shadows fit.
  look,
};

struct Entry {
  CounterId counter;
  double held = 0;   // Under the lease, of slots and quotas.
  double spent = 0;  // For good, of buckets and quotas.
  double ceiling = 0;
  bool shadow = false;
  // What this replica last heard was settled of a quota, and when. It makes up for a store's loss.
  double settled = 0;
  Duration settled_as_of{};
};

[[nodiscard]] std::string name_of_period(const policy::Measure& quota, ratelimit::Span period);

void pack_group(std::string& out, Action action, std::size_t entries);
void pack_entry(std::string& out, const Entry& entry);

// Takes apart what a script has packed. Past the end it gives zeros.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_{bytes} {}

  [[nodiscard]] std::size_t left() const { return rest_.size(); }
  [[nodiscard]] double number();
  [[nodiscard]] std::string_view text();
  [[nodiscard]] ratelimit::WallTime time();

 private:
  [[nodiscard]] std::string_view take(std::size_t size);

  std::string_view rest_;
};

}  // namespace fairgate::store
