-- Reads some keys of one period of a quota.
-- ARGV: the period's name, a cursor.
-- Returns the next cursor, then each key and what is settled for it.
local found = redis.call('HSCAN', ARGV[1], ARGV[2], 'COUNT', '500')
local replies, fields = {struct.pack('<Hc0', #found[1], found[1])}, found[2]
for i = 1, #fields, 2 do
  replies[#replies + 1] =
    struct.pack('<Hc0d', #fields[i], fields[i], cmsgpack.unpack(fields[i + 1])[1])
end
return table.concat(replies)
