local window, age, card = unpack(ARGV, 5)

-- A write comes first, so that a deposed primary says so.
local has_card = aside('PEXPIRE', prefix .. 'holder:' .. token, ttl) == 1
local kind = kind_of(lock)
if holds(lock, kind) then
  extend(kind)
  if not has_card and is_settled() then show(card) end
  return 'held'
end
if kind ~= 'none' and not (kind == 'shared' and shared) then return 'taken' end

-- A young server has admitted nobody new, so nobody came between.
local young = is_young(window, age)
if not young then return young == nil and 'ageless' or 'gone' end
grant(card)
return 'held'
