// Get, list and watch, as objects or as kubectl's tables. No I/O and no clock.
#pragma once

#include "gateway/api/reply.hpp"
#include "gateway/api/table.hpp"
#include "gateway/policy/kubernetes/selectors.hpp"

namespace fairgate::api {

// What one GET selects and how it wants it shown; of a watch, also how far it has come.
class View {
 public:
  explicit View(const Request& request);  // Throws Failure.

  [[nodiscard]] bool is_watch() const { return watch_; }
  [[nodiscard]] std::optional<std::chrono::seconds> timeout() const { return timeout_; }

  // The object or the list. Throws Failure.
  [[nodiscard]] Reply get(const Table& table, Time now) const;

  // The lines of all events since the last call. If the table no longer has them all, that is an
  // error, and the watch has expired.
  [[nodiscard]] std::string events(const Table& table, Time now);
  [[nodiscard]] bool expired() const { return expired_; }

 private:
  [[nodiscard]] bool selects(const ObjectPtr& object) const;
  [[nodiscard]] std::vector<const Object*> selected(const Table& table) const;
  [[nodiscard]] std::string show(const Object& object, Time now) const;
  [[nodiscard]] std::string as_table(std::vector<const Object*> objects, Revision revision,
                                     Time now) const;
  [[nodiscard]] std::string initial_events(const Table& table, Time now) const;
  [[nodiscard]] std::string event_of(const Table::Change& change, Time now) const;

  Key key_;
  policy::Selector labels_;
  policy::Selector fields_;
  bool as_table_ = false;
  std::string include_object_;
  bool watch_ = false;
  std::optional<std::chrono::seconds> timeout_;
  Revision seen_ = 0;  // 0: start from the present.
  bool wants_initial_events_ = false;
  bool wants_bookmark_ = false;
  bool exact_ = false;
  bool expired_ = false;
};

}  // namespace fairgate::api
