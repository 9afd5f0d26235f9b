#!lua
-- Makes a list of guarded writes; `Write` in backend.py is the contract.
--
-- KEYS     every table (a hash) and index (a sorted set) that the writes name
-- ARGV[1]  JSON: a list of writes. Each part of a write is a flat list of strings, except that a
--          table or index is given by its position in KEYS. Stored JSON stays an opaque string.
-- ARGV[2]  what comes before a topic in the name of its channel
--
-- Returns 1 or 0 for each write. A script cannot roll back, so each is checked whole before any of
-- it is made; and the first line has Redis refuse the whole script when it is out of memory.

local NONE = {}

local function each(list, width, act)
  list = list or NONE
  for i = 1, #list, width do
    if act(KEYS[list[i]], list[i + 1], list[i + 2]) == false then return false end
  end
  return true
end

local function holds(key, field, text)
  return redis.call('HGET', key, field) == (text ~= cjson.null and text)
end

local function ranks(key, member, rank)
  return tonumber(redis.call('ZSCORE', key, member)) == tonumber(rank)
end

local function is_empty(key) return redis.call('EXISTS', key) == 0 end
local function erase(key) redis.call('UNLINK', key) end
local function drop(key, field) redis.call('HDEL', key, field) end
local function unrank(key, member) redis.call('ZREM', key, member) end
local function put(key, field, text) redis.call('HSET', key, field, text) end
local function rank(key, member, score) redis.call('ZADD', key, score, member) end
local function rerank(key, member, score) redis.call('ZADD', key, 'XX', score, member) end
local function add(key, field, number) redis.call('HINCRBY', key, field, number) end

local function number_of(text) return tonumber(string.match(text or '', '^%d+')) or 0 end

local function put_latest(key, field, text)
  if number_of(redis.call('HGET', key, field)) <= number_of(text) then put(key, field, text) end
end

local made, topics = {}, {}
for n, write in ipairs(cjson.decode(ARGV[1])) do
  if each(write.expect, 3, holds) and each(write.expect_rank, 3, ranks)
      and each(write.expect_empty, 1, is_empty) then
    each(write.erase, 1, erase)
    each(write.drop, 2, drop)
    each(write.unrank, 2, unrank)
    each(write.put, 3, put)
    each(write.put_latest, 3, put_latest)
    each(write.rank, 3, rank)
    each(write.rerank, 3, rerank)
    each(write.add, 3, add)
    for _, topic in ipairs(write.topics or NONE) do topics[topic] = true end
    made[n] = 1
  else
    made[n] = (write.marker and each(write.marker, 3, holds)) and 1 or 0
  end
end
for topic in pairs(topics) do redis.pcall('PUBLISH', ARGV[2] .. topic, '') end
return made
