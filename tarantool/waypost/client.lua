-- Sends requests to the members of a group, and keeps sections in place under a lease.

local fiber = require('fiber')
local http = require('http.client')
local json = require('json')
local log = require('log')

local TIMEOUT_SECONDS = 2
local TTL_SECONDS = 10
local RETRY_SECONDS = 0.25

-- JSON's null becomes box.NULL, which equals nil and yet is true. This makes it a plain nil.
local function without_nulls(value)
    for key, item in pairs(value) do
        if item == nil then
            value[key] = nil
        elseif type(item) == 'table' then
            without_nulls(item)
        end
    end
    return value
end

local Client = {}
Client.__index = Client

function Client.new(endpoints, token, options)
    assert(type(endpoints) == 'table' and #endpoints > 0, 'waypost.new needs a list of URLs')
    return setmetatable({
        endpoints = endpoints,
        token = token,
        cache_dir = options.cache_dir,
        ca_file = options.ca_file,
        current = 1,
        http = http.new(),
        -- The JSON of each leased section as it should be, or false if it should be absent; and as it was last sent.
        wanted = {},
        sent = {},
        changed = fiber.channel(1),
    }, Client)
end

-- Escapes a section's name, or a part of one, for a URL.
function Client.escape(text)
    return (text:gsub('[^%w._/-]', function(byte) return ('%%%02X'):format(byte:byte()) end))
end

-- Sends one request to one member. Returns the answer, or nil and the status. After a member has failed, the next
-- request goes to another.
function Client:request(method, path, body)
    local member = self.current
    local url = self.endpoints[member] .. path
    local ok, response = pcall(self.http.request, self.http, method, url, body or '', {
        headers = {Authorization = self.token and 'Bearer ' .. self.token},
        ca_file = self.ca_file,
        timeout = TIMEOUT_SECONDS,
    })
    local status = ok and response.status or 595
    if status == 200 then
        local is_json, answer = pcall(json.decode, response.body)
        if is_json and type(answer) == 'table' then
            self.last_failure = nil
            return without_nulls(answer)
        end
        status = 502
    end
    if self.last_failure ~= status then
        self.last_failure = status
        log.warn('waypost: %s %s: %d %s', method, url, status, ok and (response.body or response.reason) or response)
    end
    -- The HTTP client reports its own timeout as 408. Another fiber may have moved on from this member already.
    if (status >= 500 or status == 408 or status == 429) and self.current == member then
        self.current = member % #self.endpoints + 1
    end
    return nil, status
end

-- Makes sure that there is a lease, and that it is renewed. Returns whether that worked.
function Client:keep_lease()
    if self.lease and fiber.clock() - self.renewed > TTL_SECONDS / 3 then
        local started = fiber.clock()
        local answer, status = self:request('POST', '/v1/leases/' .. self.lease .. '/renew')
        if answer then
            self.renewed = started
        elseif status == 404 then
            self.lease = nil
        else
            return false
        end
    end
    if self.lease == nil then
        self.renewed = fiber.clock()
        local answer = self:request('POST', '/v1/leases', json.encode({ttl_ms = TTL_SECONDS * 1000}))
        self.lease = answer and Client.escape(answer.id)
        self.sent = {}
    end
    return self.lease ~= nil
end

-- Sends the leased sections that differ from what was last sent. Returns whether all are in place.
function Client:send_leased()
    local is_done = true
    for name, value in pairs(table.copy(self.wanted)) do
        local path = '/v1/sections/' .. Client.escape(name)
        local is_sent = true
        if value and self.sent[name] ~= value then
            is_sent = self:request('PUT', path .. '?lease=' .. self.lease, value) ~= nil
        elseif not value and self.sent[name] then
            is_sent = self:request('DELETE', path) ~= nil
        end
        -- A write that got no answer may have applied, so neither value is known to be in place.
        self.sent[name] = not is_sent and 'unknown' or value
        is_done = is_done and is_sent
    end
    return is_done
end

-- Keeps the section `name` at `value` while this process lives, or with nil removes it. It never waits.
function Client:keep(name, value)
    self.wanted[name] = value ~= nil and json.encode(value)
    self.changed:put(true, 0)
    self.keeper = self.keeper or fiber.new(function()
        while true do
            if self:keep_lease() and self:send_leased() then
                self.changed:get(TTL_SECONDS / 10)
            else
                fiber.sleep(RETRY_SECONDS)
            end
        end
    end)
end

return Client
