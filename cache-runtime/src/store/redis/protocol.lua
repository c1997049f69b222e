-- Runs one operation for each key. store/op.rs says what each does, entry.rs what the bytes mean.
-- ARGV: the channel, then for each key a packed request and its data.
-- Replies: the time in microseconds, then one string or error for each key.

local call, sub, pack, unpack = redis.call, string.sub, struct.pack, struct.unpack
local MAGIC, LOCK, LOCK_LEN = '\202\196\1', '<c3BBc16c8d', 37
-- A value section starts with its id: a checksum of 8 bytes, then its epoch.
local ID_LEN, HEAD_END = 24, '60'
local NO_EPOCH, NOBODY = string.rep('\0', 16), string.rep('\0', 8)
-- The modes of a claim, a release, a store, a tag, an eviction and a lock.
local REFRESH, RELOAD = 1, 2
local UNUSED, FAILED, UNSTORED, UNLOCKED, CANCELLED = 0, 1, 2, 3, 4
local PUT, FOR_WAITERS, PROLONG, SILENT, LAST_TRY = 1, 2, 1, 1, 255

local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- The request in hand.
local key, mode, token, span, key_life, data
-- Its key's header. `value` is the start of the value section, or ''.
local head, waited, failures, epoch, owner, deadline, value

-- Redis checks `maxmemory` only at a script's first write, so the script asks before that, and once.
local memory_error
local function is_full()
  if memory_error == nil then
    local reply = redis.pcall('SETRANGE', key, '0', '')
    memory_error = type(reply) == 'table' and string.find(reply.err, 'OOM ', 1, true) and reply or false
  end
  return memory_error
end

-- Before a write that takes more memory.
local function need_memory()
  if memory_error then error(memory_error.err, 0) end
end

-- Before a write that takes no more. Redis cannot tell, but lets it through after one that it can.
local function need_no_memory()
  if is_full() then call('PEXPIRE', key, math.max(call('PTTL', key), tonumber(key_life))) end
end

local function read()
  local magic
  head = redis.pcall('GETRANGE', key, '0', HEAD_END)
  if #head >= LOCK_LEN then magic, waited, failures, epoch, owner, deadline = unpack(LOCK, head) end
  if magic == MAGIC then
    -- No checksum covers this section. As in entry.rs, an epoch with no nonce is none.
    if sub(epoch, 9) == NOBODY then epoch = NO_EPOCH end
    value = #head > LOCK_LEN and sub(head, LOCK_LEN + 1) or ''
  else -- Missing, or foreign data that the next write replaces.
    head, waited, failures, epoch, owner, deadline, value = nil, 0, 0, NO_EPOCH, NOBODY, 0, ''
  end
end

local function lock_section()
  return pack(LOCK, MAGIC, waited, failures, epoch, owner, deadline)
end

local function extend()
  if call('PTTL', key) < tonumber(key_life) then call('PEXPIRE', key, key_life) end
end

local function write()
  local section = lock_section()
  if head then
    call('SETRANGE', key, '0', section)
    extend()
  else
    call('SET', key, section, 'PX', key_life)
  end
  return section
end

-- Minted here, not by the caller, so that a request delivered twice cannot reopen an old epoch.
local function open_epoch()
  epoch = pack('<dc8', math.max(micros, unpack('<d', epoch) + 1), token)
end

local function announce(status)
  if status ~= 'd' then call('PUBLISH', ARGV[1], status .. key) end
  return status
end

local function status_of(changed)
  return changed and 'c' or waited ~= 0 and 'w' or 'd'
end

-- Most claims are for a key that does not exist, which takes one command and not two.
local function claim_vacant()
  if memory_error then return false end
  local section = pack('<c3BBdc8c8d', MAGIC, 0, 0, micros, token, token, now + span)
  local reply = redis.pcall('SET', key, section, 'NX', 'PX', key_life)
  return reply and reply.ok and section
end

-- No lock outlives its key, so a later deadline is damage.
local function is_pending()
  return owner ~= token and deadline > now and deadline - now <= call('PTTL', key) + 1000
end

local function claim()
  local granted = data == '' and claim_vacant()
  if granted then return granted end
  read()
  if mode < RELOAD and value ~= '' and value ~= data then return call('GET', key) end
  local pending = is_pending()
  if pending and mode == REFRESH then return lock_section() end
  if pending and owner ~= NOBODY then
    if waited == 0 then
      waited = 1
      call('SETRANGE', key, '3', '\1')
    end
    return lock_section()
  end
  -- The former owner may still store, so the epoch must outlast this claim.
  if owner ~= NOBODY and owner ~= token then waited = 1 end
  if epoch == NO_EPOCH then open_epoch() end
  owner, deadline = token, now + span
  need_memory()
  return write()
end

-- `mode` is the caller's seniority. A lock's key keeps that of its most senior waiter in `failures`.
local function lock()
  local granted = claim_vacant()
  if granted then return granted end
  read()
  if is_pending() and (owner ~= NOBODY or mode < failures) then
    if mode == LAST_TRY then return lock_section() end
    waited, failures = 1, math.max(failures, mode)
    call('SETRANGE', key, '3', pack('BB', waited, failures))
    return lock_section()
  end
  if owner ~= token then
    open_epoch()
    failures = 0
  end
  owner, deadline = token, now + span
  need_memory()
  return write()
end

local function renew()
  read()
  if owner ~= token then return 'r' end
  deadline = now + span
  need_no_memory()
  write()
  return 'd'
end

local function release()
  read()
  if owner ~= token then return 'r' end
  local status = status_of(mode == UNSTORED and value ~= '')
  if mode == UNSTORED then head, value, failures = nil, '', 0 end
  if value == '' and waited == 0 and mode ~= UNLOCKED then
    call('DEL', key)
  else
    local is_unfinished = mode == UNUSED or mode == CANCELLED
    local is_shared = waited ~= 0 or sub(epoch, 9) ~= token
    if mode ~= UNLOCKED and not (is_unfinished and is_shared) then epoch = NO_EPOCH end
    if mode == FAILED or mode == CANCELLED then failures = math.min(failures + 1, 255) end
    if not is_unfinished then waited = 0 end
    owner, deadline = NOBODY, span > 0 and now + span or 0
    need_no_memory()
    write()
  end
  return announce(status)
end

local function store()
  read()
  if epoch == NO_EPOCH or epoch ~= sub(data, LOCK_LEN + 9, LOCK_LEN + ID_LEN) then
    mode = UNUSED
    release()
    return 'r'
  end
  if mode == FOR_WAITERS and waited == 0 then
    call('DEL', key)
    return announce(status_of(value ~= ''))
  end
  need_memory()
  call('SET', key, data, 'PX', key_life)
  return announce(status_of(value ~= '' or mode == PUT))
end

local function open()
  read()
  open_epoch()
  need_memory()
  return write()
end

local function tag()
  read()
  if epoch == NO_EPOCH and #value < ID_LEN then return mode == PROLONG and '' or open() end
  extend()
  return head
end

local function evict()
  call('UNLINK', key)
  return announce(mode == SILENT and 'd' or 'c')
end

local actions = { claim, renew, release, store, open, tag, evict, lock }
local replies = { micros }
for i = 1, #KEYS do
  local request, action = ARGV[2 * i]
  key, data, key_life = KEYS[i], ARGV[2 * i + 1], sub(request, 19)
  action, mode, token, span = unpack('<BBc8d', request)
  -- A lone operation's first write is checked by Redis itself.
  if #KEYS > 1 then is_full() end
  -- One operation that fails, for lack of memory say, must not take an eviction with it.
  local ok, reply = pcall(actions[action])
  if not ok then
    local cause = type(reply) == 'table' and reply.err or tostring(reply)
    if string.find(cause, 'READONLY', 1, true) then return redis.error_reply('READONLY not the primary') end
    reply = { err = cause }
  end
  replies[i + 1] = reply
end
return replies
