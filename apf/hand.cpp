#include "apf/hand.hpp"

#include <string>

#include "apf/sha256.hpp"

namespace fairgate::apf {

std::uint64_t flow_hash(std::string_view schema, std::string_view distinguisher) {
  const std::string text = std::string{schema}.append(1, '\0').append(distinguisher);
  const Sha256 digest = sha256(text);
  std::uint64_t hash = 0;
  for (std::size_t byte = 0; byte < sizeof hash; ++byte) {
    hash |= std::uint64_t{digest[byte]} << (8 * byte);
  }
  return hash;
}

Hand deal(std::uint64_t hash, const Queuing& queuing) {
  Hand hand{};
  const auto size = static_cast<std::size_t>(queuing.hand_size);
  for (std::size_t card = 0; card < size; ++card) {
    const std::uint64_t left = static_cast<std::uint64_t>(queuing.queues) - card;
    hand.at(card) = static_cast<std::int32_t>(hash % left);
    hash /= left;
  }
  // Each card is so far a position among the queues that were left. Putting the earlier cards
  // back, last first, turns it into an index without ever listing the queues.
  for (std::size_t back = size; back-- > 0;) {
    for (std::size_t later = back + 1; later < size; ++later) {
      if (hand[later] >= hand[back]) ++hand[later];
    }
  }
  return hand;
}

}  // namespace fairgate::apf
