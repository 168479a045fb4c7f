local waiters = 0
for _, waiter in ipairs(aside('ZRANGE', line, 0, -1) or {}) do
  waiters = waiters + (aside('EXISTS', prefix .. 'waiter:' .. waiter) or 0)
end
return {micros, cards(kind_of(lock)), waiters, redis.call('PTTL', lock)}
