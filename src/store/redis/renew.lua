local window, age, card = unpack(ARGV, 5)

-- A write comes first, so that a deposed primary says so.
local has_card = aside('PEXPIRE', prefix .. 'holder:' .. token, ttl) == 1
local kind = kind_of(lock)
if holds(lock, kind) then
  extend(kind)
  if not has_card and is_settled() then show(card) end
  return 'held'
end

-- A young server has admitted nobody new, so nobody came between.
local is_free = kind == 'none' or kind == 'shared' and shared
local young = is_young(window, age)
if not young then return young == nil and 'ageless' or is_free and 'gone' or 'taken' end
if not is_free then
  -- A snapshot can bring back holders that had left before we came.
  local since = tonumber(card:match('^%d+'))
  for _, other in ipairs(cards(kind)) do
    if (tonumber(other:match('^%d+') or '') or since) >= since then return 'taken' end
  end
  redis.call('DEL', lock)
end
grant(card)
return 'held'
