-- An exclusive lock is a string: its holder's token. A shared lock is a sorted set of tokens, scored
-- by when their leases end. The hash `leases` describes each holder, and `description` does so for 0.1.
--
-- While a cluster moves the slot, a script can declare only one key, which is the lock. The client
-- then passes a copy of the leases, and writes the other keys for us afterwards.
local is_moving = args.leases ~= nil
local lock, leases, description, queue, present, first_wakeup, own_wakeup, old_line =
  unpack(is_moving and args.keys or KEYS)
local token, MARK = args.token, 'lockrun:shared'

local function write(...)
  if is_moving then table.insert(deferred, {...}) else redis.call(...) end
end

local function member_of(holder, mode)
  return mode == 'slot' and 'slot:' .. holder or holder
end

local function holder_of(member)
  return (member:gsub('^slot:', ''))
end

local function parse_lease(text)
  local ends, slot, mode, revision, since = (text or ''):match('^(%d+) (%S+) (%a+) (%d+) (%d+) ')
  return ends and {
    ends = tonumber(ends), slot = tonumber(slot), mode = mode, revision = tonumber(revision),
    since = tonumber(since), text = text,
  }
end

local function lease_of(holder)
  if is_moving then return parse_lease(args.leases[holder]) end
  return parse_lease(redis.call('HGET', leases, holder))
end

local function may_evict()
  local policy = info('memory', 'maxmemory_policy')
  return not policy or policy:find('^volatile') and info('memory', 'maxmemory') ~= '0'
end

local function kind_of(key)
  local kind = redis.call('TYPE', key).ok
  return kind == 'zset' and redis.call('ZSCORE', key, MARK) and 'shared' or kind
end

local function holds(key, kind)
  if kind == 'string' then return redis.call('GET', key) == token end
  return kind == 'shared' and tonumber(redis.call('ZSCORE', key, member_of(token, args.mode)) or 0) > now
end

-- The lock's live members. One that cannot be a token is ''.
local function members(kind)
  if kind == 'shared' then return redis.call('ZRANGEBYSCORE', lock, int(now + 1), '(inf') end
  if kind == 'none' then return {} end
  return {kind == 'string' and redis.call('STRLEN', lock) <= 64 and redis.call('GET', lock) or ''}
end

-- The leases that outlived a missing lock, by token. Other software may have had a raw key meanwhile.
local function evicted_leases()
  local all, live = args.leases or {}, {}
  local flat = is_moving and {} or redis.call('HGETALL', leases)
  for index = 1, #flat, 2 do all[flat[index]] = flat[index + 1] end
  for holder, text in pairs(all) do
    local lease = parse_lease(text)
    if lease and lease.ends > micros and (lease.revision > 0 or not args.is_raw) and may_evict() then
      live[holder] = lease
    end
  end
  return live
end

local function expire_with_last_holder()
  local last = redis.call('ZREVRANGE', lock, 1, 1, 'WITHSCORES')[2]
  local left = last and last - now or 0
  redis.call('PEXPIRE', lock, int(left))
  return left
end

local function millis_left(lease)
  return math.ceil((lease.ends - micros) / 1e3)
end

-- Puts a holder in the lock, and returns how long the lock then lasts. A full server allows PEXPIRE
-- and PERSIST, and after one write it allows the rest of a script.
local function occupy(holder, lease)
  local left = millis_left(lease)
  if lease.mode == 'exclusive' then
    if redis.call('PEXPIRE', lock, int(left)) == 0 then redis.call('SET', lock, holder, 'NX', 'PX', int(left)) end
    return left
  end
  redis.call('PERSIST', lock)
  redis.call('ZADD', lock, int(now + left), member_of(holder, lease.mode), 'inf', MARK)
  return expire_with_last_holder()
end

-- The lock's kind, once an evicted lock has been put back.
local function restore()
  local kind = kind_of(lock)
  for holder, lease in pairs(kind == 'none' and evicted_leases() or {}) do
    local needed = lease.mode == 'exclusive' and 'string' or 'shared'
    if kind == 'none' or kind == 'shared' and needed == 'shared' then
      occupy(holder, lease)
      kind = needed
    end
  end
  return kind
end

-- For a lock that nobody holds. A deferred DEL could hit the next holder's lease.
local function sweep()
  if not is_moving then redis.call('DEL', leases) end
end

-- The volatile-* policies evict only keys that have an expiry.
local function keep_leases(left)
  if may_evict() then write('PERSIST', leases) else write('PEXPIRE', leases, int(left)) end
end

local function store(lease)
  local left = occupy(token, lease)
  write('HSET', leases, token, lease.text)
  keep_leases(left)
  write('SET', description, lease.text:match('^%S+ %S+ %S+ %S+ (.*)'), 'PX', int(millis_left(lease)))
end

local function lease_length()
  return info('cluster', 'cluster_enabled') == '1' and args.failover_ttl or args.ttl
end

-- Grants or renews an ordinary hold.
local function hold(since, slot)
  local ttl = lease_length()
  store(parse_lease(string.format('%.0f %s %s 0 %.0f {"ttl_ms":%.0f,%s',
    micros + ttl * 1e3, slot or '-', args.mode, since, ttl, args.info:sub(2))))
end

local function vacate(kind, held)
  write('DEL', description)
  write('HDEL', leases, token)
  if kind == 'shared' then
    redis.call('ZREM', lock, member_of(token, args.mode))
    local left = expire_with_last_holder()
    if left > 0 then keep_leases(left) else sweep() end
  elseif held then
    redis.call('DEL', lock)
    sweep()
  end
end

local function has_room(kind)
  if kind ~= 'shared' or args.mode == 'exclusive' then return kind == 'none' end
  if not args.slots or redis.call('ZCARD', lock) <= args.slots then return true end
  local free = args.slots
  for _, member in ipairs(members(kind)) do
    if member:find('^slot:') then free = free - 1 end
  end
  return free > 0
end

local function has_just_started()
  local uptime = tonumber(info('server', 'uptime_in_seconds'))
  return uptime ~= nil and uptime >= 0 and uptime < args.reclaim_seconds
end

