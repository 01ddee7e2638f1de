-- For wrk: give each request an id of its own, and compare each answer with a checked one.
-- It stops sending when the time or the count is up, and then waits for what is under way,
-- so that all of the server's CPU time belongs to requests that were counted.

local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds, nanoseconds; } moment;
  int clock_gettime(int, moment *); int getpid(void); int kill(int, int);
]])
local MONOTONIC, SIGINT, NEVER = 1, 2, 1e9
local ID = '"id": ?(77%d%d%d%d%d%d%d%d)' -- Rows have ids too, which are shorter.
local moment = ffi.new("moment")

local function now()
  ffi.C.clock_gettime(MONOTONIC, moment)
  return tonumber(moment.seconds) + tonumber(moment.nanoseconds) / 1e9
end

-- A file's text, cut where the id goes.
local function template(path, id)
  local text, parts, from = assert(io.open(path, "rb")):read("*a"), {}, 1
  while true do
    local first, last = text:find(id, from, true)
    parts[#parts + 1] = text:sub(from, (first or 0) - 1)
    if not first then return parts end
    from = last + 1
  end
end

local function payloads(body)
  if body:sub(1, 1) == "{" then return body end
  local found = {}
  for data in body:gmatch("data: *([^\r\n ][^\r\n]*)") do found[#found + 1] = data end
  return table.concat(found, "\n")
end

local asking, expected, last_id, seconds, limit, began
local waiting = {}
sent, answered, wrong, example, elapsed = 0, 0, 0, "", 0

function init(args)
  asking, expected = template(args[1], args[3]), template(args[2], args[3])
  last_id, seconds, limit = tonumber(args[3]), tonumber(args[4]), tonumber(args[5])
end

local function over()
  return sent >= limit or now() - began >= seconds
end

function delay()
  began = began or now()
  if sent > 0 and over() then
    if answered == sent then ffi.C.kill(ffi.C.getpid(), SIGINT) end
    return NEVER
  end
  sent = sent + 1
  return 0
end

function request()
  last_id = last_id + 1
  local id = string.format("%.0f", last_id)
  waiting[id] = true
  return table.concat(asking, id)
end

function response(status, headers, body)
  -- The TypeScript SDK writes the id last, and a search from the start would leave it idle.
  local id = body:sub(-40):match(ID) or body:match(ID)
  if status ~= 200 or not waiting[id] or payloads(body) ~= table.concat(expected, id) then
    wrong, example = wrong + 1, "HTTP " .. status .. " " .. body:sub(1, 2000)
  end
  if id then waiting[id] = nil end
  answered, elapsed = answered + 1, now() - began
end

local thread
function setup(only) thread = only end

function done(summary, latency)
  io.write("\nRESULT ")
  for _, name in ipairs({ "sent", "answered", "wrong", "elapsed" }) do
    io.write(thread:get(name), " ")
  end
  io.write(latency:percentile(99), " ", thread:get("example"))
end
