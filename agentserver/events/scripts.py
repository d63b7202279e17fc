"""The Lua that keeps a log bounded and reads it in bounded pages.

An entry's fields are its header, its time and its body. That of a large event goes on with its
ticket, its name, and the digests of all its pieces and of those that it added. Older processes
read fields by position, so new ones go last.
"""

_SHARED = """
local stream, size, pieces, tickets = unpack(KEYS)
local BODY, TICKET, NAME, DIGESTS, ADDED = 6, 8, 10, 12, 14

local function weight(fields)
  return #fields[BODY] + #(fields[DIGESTS] or '') + #(fields[ADDED] or '')
end

local function each(digests)
  return string.gmatch(digests, string.rep('.', 16))
end

local function drop_piece(digest)
  local bytes = redis.call('HSTRLEN', pieces, digest)
  redis.call('HDEL', pieces, digest)
  redis.call('ZREM', tickets, digest)
  return bytes
end

local function keep_at_least(lifetime)
  local longest = math.max(tonumber(lifetime), redis.call('PTTL', stream))
  for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, string.format('%d', longest)) end
end
"""

APPEND = f"""{_SHARED}
local id, header, body, notice, lifetime, most_bytes, oldest_age, only_if_present = unpack(ARGV)
if only_if_present == '1' and redis.call('EXISTS', stream) == 0 then return end
local now = redis.call('TIME')[1]
local fields = {{'h', header, 't', now, 'b', body, unpack(ARGV, 9)}}
local added = redis.pcall('XADD', stream, id, unpack(fields))
if type(added) == 'string' then
  local bytes = redis.call('INCRBY', size, weight(fields))
  while bytes > tonumber(most_bytes) or oldest_age ~= '' do
    local head = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
    local stale = oldest_age ~= '' and now - head[2][4] > tonumber(oldest_age)
    if head[1] == id or not (stale or bytes > tonumber(most_bytes)) then break end
    redis.call('XTRIM', stream, 'MAXLEN', redis.call('XLEN', stream) - 1)
    local freed = weight(head[2])
    if head[2][TICKET] then
      for _, digest in ipairs(redis.call('ZRANGEBYSCORE', tickets, 0, head[2][TICKET])) do
        freed = freed + drop_piece(digest)
      end
    end
    bytes = redis.call('DECRBY', size, freed)
  end
  for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, lifetime) end
elseif not string.find(added.err, 'equal or smaller') then
  return added
elseif only_if_present == '1' then
  return
end
redis.call('PUBLISH', stream, notice)
"""

# Gives each entry's header, body and digests, and last whether there may be more.
# A large event has its name for a body, and ends the page.
READ = f"""{_SHARED}
local after, found, bytes = ARGV[1], {{}}, 0
while bytes < 1048576 and #found < 768 do
  local entry = redis.call('XRANGE', stream, '(' .. after, '+', 'COUNT', 1)[1]
  if not entry then
    table.insert(found, 0)
    return found
  end
  local fields = entry[2]
  after, bytes = entry[1], bytes + #fields[BODY]
  table.insert(found, fields[2])
  table.insert(found, fields[NAME] or fields[BODY])
  table.insert(found, fields[DIGESTS] or '')
  if fields[DIGESTS] then break end
end
table.insert(found, 1)
return found
"""

NEWEST_ID = """
local entry = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
return entry and entry[1] or '0-0'
"""

# The pieces that the erased entries added go too, unless a later event has marked them.
ERASE = f"""{_SHARED}
local added, ticket, freed = {{}}, 0, 0
while true do
  local entry = redis.call('XRANGE', stream, ARGV[1], ARGV[2], 'COUNT', 1)[1]
  if not entry then break end
  redis.call('XDEL', stream, entry[1])
  freed = freed + weight(entry[2])
  table.insert(added, entry[2][ADDED] or '')
  ticket = tonumber(entry[2][TICKET] or ticket)
end
for digest in each(table.concat(added)) do
  if tonumber(redis.call('ZSCORE', tickets, digest) or 0) <= ticket then
    freed = freed + drop_piece(digest)
  end
end
if freed > 0 then redis.call('DECRBY', size, freed) end
"""

# Gives the ticket and then the places of the pieces that Redis lacks, or nothing for old readers.
MARK_PIECES = f"""{_SHARED}
local lifetime, ticket, digests, old_readers = unpack(ARGV)
if ticket == '' then
  if (redis.pcall('PUBSUB', 'NUMSUB', old_readers)[2] or 0) > 0 then return end
  local now = redis.call('TIME')
  ticket = string.format('%d%06d', now[1], now[2])
end
local found, place = {{ticket}}, 0
for digest in each(digests) do
  if redis.call('HEXISTS', pieces, digest) == 1 then
    redis.call('ZADD', tickets, 'GT', ticket, digest)
  else
    table.insert(found, place)
  end
  place = place + 1
end
keep_at_least(lifetime)
return found
"""

# The contents come as one argument, since the client would send each in a system call of its own.
ADD_PIECES = f"""{_SHARED}
local lifetime, ticket, digests, contents = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local place, at, bytes = 5, 1, 0
for digest in each(digests) do
  local length = tonumber(ARGV[place])
  local content = string.sub(contents, at, at + length - 1)
  bytes = bytes + length * redis.call('HSETNX', pieces, digest, content)
  redis.call('ZADD', tickets, 'GT', ticket, digest)
  place, at = place + 1, at + length
end
redis.call('INCRBY', size, bytes)
keep_at_least(lifetime)
"""

# Gives how many of the pieces it has read and their contents, or nothing if one is gone.
READ_PIECES = f"""{_SHARED}
local contents, bytes = {{}}, 0
for digest in each(ARGV[1]) do
  local content = redis.call('HGET', pieces, digest)
  if not content then return end
  table.insert(contents, content)
  bytes = bytes + #content
  if bytes >= 1048576 then break end
end
return {{#contents, table.concat(contents)}}
"""
