local cards, kind = {}, kind_of(lock)
local members = kind == 'string' and {redis.call('GET', lock)}
  or kind == 'shared' and redis.call('ZRANGEBYSCORE', lock, now + 1, '(inf')
  or kind == 'none' and {} or {''}
for index, holder in ipairs(members) do
  cards[index] = aside('GET', prefix .. 'holder:' .. (holder:gsub('^slot:', ''))) or ''
end
local waiters = 0
for _, waiter in ipairs(aside('ZRANGE', line, 0, -1) or {}) do
  waiters = waiters + (aside('EXISTS', prefix .. 'waiter:' .. waiter) or 0)
end
return {micros, cards, waiters, redis.call('PTTL', lock)}
