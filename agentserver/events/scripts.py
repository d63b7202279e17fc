"""The Lua that keeps a log bounded and reads it in bounded pages."""

APPEND = """
local stream, size = KEYS[1], KEYS[2]
local id, header, body, notice, lifetime, most_bytes, oldest_age, only_if_present = unpack(ARGV)
if only_if_present == '1' and redis.call('EXISTS', stream) == 0 then return end
local now = redis.call('TIME')[1]
local added = redis.pcall('XADD', stream, id, 'h', header, 't', now, 'b', body)
if type(added) == 'string' then
  local bytes = redis.call('INCRBY', size, #body)
  while bytes > tonumber(most_bytes) or oldest_age ~= '' do
    local head = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
    local stale = oldest_age ~= '' and now - head[2][4] > tonumber(oldest_age)
    if head[1] == id or not (stale or bytes > tonumber(most_bytes)) then break end
    redis.call('XTRIM', stream, 'MAXLEN', redis.call('XLEN', stream) - 1)
    bytes = redis.call('DECRBY', size, #head[2][6])
  end
  redis.call('PEXPIRE', stream, lifetime)
  redis.call('PEXPIRE', size, lifetime)
elseif not string.find(added.err, 'equal or smaller') then
  return added
elseif only_if_present == '1' then
  return
end
redis.call('PUBLISH', stream, notice)
"""

# Gives header, body, header, body and so on, and last whether there may be more.
READ = """
local after, found, bytes = ARGV[1], {}, 0
while bytes < 1048576 and #found < 512 do
  local entry = redis.call('XRANGE', KEYS[1], '(' .. after, '+', 'COUNT', 1)[1]
  if not entry then
    table.insert(found, 0)
    return found
  end
  after, bytes = entry[1], bytes + #entry[2][6]
  table.insert(found, entry[2][2])
  table.insert(found, entry[2][6])
end
table.insert(found, 1)
return found
"""

NEWEST_ID = """
local entry = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
return entry and entry[1] or '0-0'
"""

ERASE = """
while true do
  local entry = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[2], 'COUNT', 1)[1]
  if not entry then return end
  redis.call('XDEL', KEYS[1], entry[1])
  redis.call('DECRBY', KEYS[2], #entry[2][6])
end
"""
