// A SQLite file in the state folder. Every call may block on the disk, and throws
// std::runtime_error naming the file. One thread at a time may use a Database.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace fairgate::store {

class Database;

class Statement {
 public:
  Statement(const Database& database, std::string_view sql);

  // Starts anew with these values for ?1, ?2 and so on. Texts are copied.
  Statement& with(const auto&... values) {
    reset();
    [[maybe_unused]] int position = 0;
    (bind(++position, values), ...);
    return *this;
  }
  bool step();  // False once there is no further row.

  [[nodiscard]] std::int64_t integer(int column) const;
  [[nodiscard]] std::string text(int column) const;

 private:
  void reset();
  void bind(int position, std::int64_t value);
  void bind(int position, std::string_view value);

  const Database& database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_;
};

class Database {
 public:
  struct Format {
    int version;
    const char* schema;  // Makes the tables of a new file.
  };

  // Makes the folder and the file if need be, and keeps other processes out of the file until it is
  // closed. With no folder, the database is in memory.
  Database(const std::string& folder, const std::string& file, const Format& format);

  // All of `work` is on the disk when this returns, or none of it if this throws.
  void transact(const std::function<void()>& work);

 private:
  friend Statement;
  void execute(const std::string& sql);
  void check(int result) const;

  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

}  // namespace fairgate::store
